"""The address that each kind of secret is sent to, as a string that `SecretStore` records and compares.

An address appears in error messages and in the data directory, so it never contains a password or a token.
"""

from urllib.parse import urlsplit

from desktop.settings.schema import ProviderSettings


def normalize_url(url: str) -> str:
    """Return `url` without its credentials, query and trailing slash, and with its host in lower case."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}"


def get_provider_address(provider: ProviderSettings) -> str:
    """Return the address for the key of `provider`. It includes the URL path, because gateways route by path."""
    return normalize_url(provider.base_url) if provider.base_url else f"the default {provider.kind} address"

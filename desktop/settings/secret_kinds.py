"""The kinds of secret that `sayso key` accepts. A capability lists its own in `Toolbox.secret_kinds`."""

from typing import ClassVar

from desktop.settings.schema import Settings
from desktop.settings.secret_addresses import get_provider_address
from desktop.settings.secret_store import SecretStore


class SecretKind:
    """Secrets named "<prefix>/<name>". The methods take the name without its prefix, and may block."""

    prefix: ClassVar[str]
    is_password: ClassVar[bool] = False  # a password may begin or end with a space; a key never does

    def get_address(self, settings: Settings, name: str) -> str | None:
        """Return the address that the secret is sent to, or None to bind it when it is first used."""
        return None

    def store_secret(self, secret_store: SecretStore, name: str, secret: str, address: str | None) -> None:
        secret_store.set_secret_blocking(f"{self.prefix}/{name}", secret, address)

    def delete_secret(self, secret_store: SecretStore, name: str) -> None:
        """Delete the secret, and any token that was obtained with it."""
        secret_store.delete_secret_blocking(f"{self.prefix}/{name}")


class ProviderSecretKind(SecretKind):
    """The API key of a model provider."""

    prefix = "provider"

    def get_address(self, settings: Settings, name: str) -> str | None:
        return get_provider_address(settings.providers[name]) if name in settings.providers else None

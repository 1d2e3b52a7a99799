"""The one factory for HTTP clients and TLS contexts, so that all use the same proxy and certificates."""

import ipaddress
import ssl
from typing import Any
from urllib.parse import urlsplit
lazy from urllib.request import getproxies, proxy_bypass

lazy import httpx2

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


class ProxyConfigError(OSError):
    """The proxy that the environment names for a URL cannot be used. The message is for the user."""


def create_ssl_context(ca_file: str = "") -> ssl.SSLContext:
    """Return a context that trusts the system's certificate store, and also `ca_file` if it is given."""
    context = httpx2.create_ssl_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


def create_async_client(url: str, *, ca_file: str = "", use_proxy: bool = True, **options: Any) -> httpx2.AsyncClient:
    """Return a client for the service at `url`. `options` go to httpx2. Loading certificates blocks."""
    proxy = find_proxy(url) if use_proxy else None
    return httpx2.AsyncClient(proxy=proxy, verify=create_ssl_context(ca_file), trust_env=False, **options)


def create_client(url: str, *, ca_file: str = "", **options: Any) -> httpx2.Client:
    """Return a blocking client, as `create_async_client` does."""
    return httpx2.Client(proxy=find_proxy(url), verify=create_ssl_context(ca_file), trust_env=False, **options)


def is_loopback_url(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def find_proxy(url: str) -> str | None:
    """Return the system's proxy for `url`. Only HTTPS is proxied, because a proxy could read a key in plain HTTP."""
    parts = urlsplit(url)
    if parts.scheme != "https" or is_loopback_url(url) or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    proxies = getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    if not proxy:
        return None
    scheme, _, address = proxy.rpartition("://")
    scheme = {"": "http", "socks": "socks5"}.get(scheme, scheme)  # GNOME writes socks:// for SOCKS5
    if scheme not in _PROXY_SCHEMES:
        supported = ", ".join(f"{name}://" for name in _PROXY_SCHEMES)
        raise ProxyConfigError(f"The system's proxy is a {scheme}:// proxy. Set https_proxy to one of: {supported}.")
    return f"{scheme}://{address}"


def describe_connection_error(error: BaseException) -> str | None:
    """Return a sentence for the user if an untrusted certificate or the proxy is among the causes of `error`."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = getattr(cause, "verify_message", None) or "verification failed"
            return (
                f"The server's certificate is not trusted ({reason}). If your network inspects secure connections, "
                "add its certificate to the system's trust store, or name its file in SSL_CERT_FILE."
            )
        if isinstance(cause, ProxyConfigError):
            return str(cause)
        if isinstance(cause, httpx2.ProxyError):
            return f"The proxy refused the connection ({cause}). Check the system's proxy settings."
        cause = cause.__cause__ or cause.__context__
    return None

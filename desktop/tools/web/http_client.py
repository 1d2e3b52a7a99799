"""HTTP requests with size and time limits, and downloads that connect only to addresses approved by `AddressGuard`."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import cache

import httpx2

from desktop import __version__
from desktop.agent.tool import ToolError
from desktop.common.formatting import format_size
from desktop.tools.web.addresses import DEFAULT_PORTS, AddressGuard, normalize_url
from desktop.tools.web.pages import DownloadResult

MAX_DOWNLOAD_BYTES = 30_000_000  # after decompression
TIMEOUT_SECONDS = 45  # for the whole download, including redirects
MAX_REDIRECTS = 10
DEFAULT_HEADERS = {"User-Agent": f"Mozilla/5.0 (compatible; Sayso/{__version__})"}


@cache
def get_ssl_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


@asynccontextmanager
async def translate_network_errors(source_name: str) -> AsyncIterator[None]:
    """Apply `TIMEOUT_SECONDS`, and raise network failures as a `ToolError` that names `source_name`."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            yield
    except TimeoutError, httpx2.TimeoutException:
        raise ToolError(f"{source_name} did not answer in time. Try again later, or try another source.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        reason = str(error).rstrip(".") or type(error).__name__
        raise ToolError(f"{source_name} could not be read ({reason}). Check the address and the network.") from None


async def read_body(response: httpx2.Response, progress: Callable[[str], None] = lambda status: None) -> bytes:
    """Return the decoded body of `response`, or raise `ToolError` if it exceeds `MAX_DOWNLOAD_BYTES`."""
    size_error = ToolError(
        f"This is larger than the limit of {format_size(MAX_DOWNLOAD_BYTES)}. Look for a smaller source."
    )
    if int(response.headers.get("content-length", 0)) > MAX_DOWNLOAD_BYTES:
        raise size_error
    body = bytearray()
    async for chunk in response.aiter_bytes(1 << 18):
        body += chunk
        if len(body) > MAX_DOWNLOAD_BYTES:
            raise size_error
        progress(f"Downloaded {format_size(len(body))}")
    return bytes(body)


async def download_url(url: str, guard: AddressGuard, progress: Callable[[str], None]) -> DownloadResult:
    """Download `url`, checking each redirect with `guard`. The body of an error response is not read."""
    # Cookies persist for this download only, because some sites set one and redirect to verify it.
    client = httpx2.AsyncClient(transport=_GuardedTransport(guard), headers=DEFAULT_HEADERS, trust_env=False)
    async with translate_network_errors(url), client:
        request = client.build_request("GET", url, timeout=httpx2.Timeout(None, connect=8))
        for _ in range(MAX_REDIRECTS + 1):
            async with aclosing(await client.send(request, stream=True)) as response:
                if response.next_request is None:
                    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
                    data = await read_body(response, progress) if response.is_success else b""
                    return DownloadResult(
                        url=str(request.url),
                        status=response.status_code,
                        media_type=media_type,
                        charset=response.charset_encoding,
                        data=data,
                    )
                request = response.next_request
                normalize_url(str(request.url))
    raise ToolError(f"{url} redirects more than {MAX_REDIRECTS} times. Try another source.")


async def post_form(url: str, guard: AddressGuard, form: Mapping[str, str]) -> int:
    """POST `form` to `url` and return the HTTP status. No redirect is followed, and the response body is not read."""
    client = httpx2.AsyncClient(transport=_GuardedTransport(guard), headers=DEFAULT_HEADERS, trust_env=False)
    timeout = httpx2.Timeout(None, connect=8)
    async with (
        translate_network_errors(url),
        client,
        client.stream("POST", url, data=form, timeout=timeout) as response,
    ):
        return response.status_code


class _GuardedTransport(httpx2.AsyncHTTPTransport):
    def __init__(self, guard: AddressGuard) -> None:
        # Keep-alive is off: hosts can share an IP address, and each host's certificate must be verified.
        super().__init__(verify=get_ssl_context(), limits=httpx2.Limits(max_keepalive_connections=0))
        self._guard = guard

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        host = request.url.raw_host.decode()
        *other_addresses, last_address = await self._guard.resolve_allowed_addresses(
            host, request.url.port or DEFAULT_PORTS[request.url.scheme]
        )

        def build_pinned_request(address: str) -> httpx2.Request:
            extensions = {**request.extensions, "sni_hostname": host}
            return httpx2.Request(
                request.method,
                request.url.copy_with(host=address),
                headers=request.headers,
                stream=request.stream,
                extensions=extensions,
            )

        for address in other_addresses:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await super().handle_async_request(build_pinned_request(address))
        return await super().handle_async_request(build_pinned_request(last_address))

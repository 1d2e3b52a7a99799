"""Downloading a file from the Hugging Face hub, whose own client cannot be cancelled or resume after a restart."""

import hashlib
import os
import re
import shutil
from pathlib import Path

import httpx2
from filelock import FileLock, Timeout

from desktop.common.http import ProxyConfigError, create_async_client
from desktop.common.threads import run_in_thread
from desktop.models.local.progress import DownloadError, DownloadProgress, format_download_size

RESERVED_DISK_BYTES = 500_000_000  # left free, so that chats and undo backups can still be saved
CHUNK_BYTES = 1 << 20
MANUAL_DOWNLOAD_HINT = "Try again later, or download a .gguf file yourself and choose it in Settings"


async def download_model(url: str, download: DownloadProgress) -> None:
    """Download `url` to `download.path`, resuming any partial file. Raise DownloadError on failure."""
    directory = download.path.parent
    host = "".join(url.split("/")[2:3])  # `urlsplit` could raise for a malformed HF_ENDPOINT
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / "download.lock", blocking=False):
            async with await run_in_thread(_create_http_client, url) as client:
                await _download_and_verify(client, url, download)
    except Timeout:
        raise DownloadError("Another Sayso is downloading the model. Let it finish.") from None
    except httpx2.HTTPStatusError as error:
        status = f"{error.response.status_code} {error.response.reason_phrase}"
        raise DownloadError(f"{error.request.url.host} answered “{status}”. {MANUAL_DOWNLOAD_HINT}.") from None
    except httpx2.HTTPError, httpx2.InvalidURL:
        cause = "The download broke off" if download.stage == "receiving" else f"Sayso could not reach {host}"
        raise DownloadError(f"{cause}. Check the connection and try again: what has arrived is kept.") from None
    except OSError as error:
        raise DownloadError(f"The model cannot be saved in {directory}: {error.strerror}.") from None


def _create_http_client(url: str) -> httpx2.AsyncClient:
    try:
        # Compression is disabled, so that Range offsets match the size of the partial file.
        return create_async_client(url, headers={"accept-encoding": "identity"}, follow_redirects=True, timeout=30)
    except ProxyConfigError as error:
        raise DownloadError(str(error)) from None


async def _download_and_verify(client: httpx2.AsyncClient, url: str, download: DownloadProgress) -> None:
    digest, download.total_bytes = await _fetch_file_metadata(client, url)
    # The name includes the checksum, so that a partial file is never resumed with a different version.
    partial_path = download.path.with_name(f"{download.path.name}.{digest}.part")
    for stale_path in set(download.list_partial_files()) - {partial_path}:
        stale_path.unlink()
    required_bytes = download.total_bytes - download.received_bytes + RESERVED_DISK_BYTES
    free_bytes = shutil.disk_usage(partial_path.parent).free
    if required_bytes > free_bytes:
        raise DownloadError(
            f"The model needs {format_download_size(required_bytes)} in {partial_path.parent}, and "
            f"{format_download_size(free_bytes)} is free. Make room and try again."
        )
    if download.received_bytes < download.total_bytes:
        await _stream_to_file(client, url, partial_path, download)
    download.stage = "checking"
    if await run_in_thread(_compute_checksum, partial_path) != digest:
        partial_path.unlink()
        raise DownloadError("The model arrived damaged, so it was deleted. Try again.")
    partial_path.replace(download.path)


async def _fetch_file_metadata(client: httpx2.AsyncClient, url: str) -> tuple[str, int]:
    """Return the file's SHA-256 and size. The hub sends them in its redirect, and a mirror in the final response."""
    response = await client.head(url)
    hub_redirect = next((hop for hop in response.history if "x-linked-etag" in hop.headers), None)
    headers = (hub_redirect or response.raise_for_status()).headers
    digest = re.search(r"[0-9a-f]{64}", headers.get("x-linked-etag") or headers.get("etag", ""))
    size = headers.get("x-linked-size") or response.headers.get("content-length", "")
    if not digest or not size.isdecimal():
        raise DownloadError(f"{response.url.host} sent something other than the model. {MANUAL_DOWNLOAD_HINT}.")
    return digest[0], int(size)


async def _stream_to_file(client: httpx2.AsyncClient, url: str, partial_path: Path, download: DownloadProgress) -> None:
    async with client.stream("GET", url, headers={"range": f"bytes={download.received_bytes}-"}) as response:
        is_resumed = response.raise_for_status().status_code == httpx2.codes.PARTIAL_CONTENT
        download.stage = "receiving"
        with partial_path.open("ab" if is_resumed else "wb") as file:
            async for chunk in response.aiter_bytes(CHUNK_BYTES):
                await run_in_thread(file.write, chunk)
                if file.tell() > download.total_bytes:  # checksum verification will reject the file
                    return
            if file.tell() < download.total_bytes:
                raise httpx2.ReadError("the file ended early")


def _compute_checksum(partial_path: Path) -> str:
    with partial_path.open("r+b") as file:
        os.fsync(file.fileno())  # the file is not verified again after it is renamed
        return hashlib.file_digest(file, "sha256").hexdigest()

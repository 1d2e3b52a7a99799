import pytest

from desktop.models.local import transfer
from desktop.models.local.download import ModelDownload
from tests.support.app_harness import wait_until
from tests.support.hub_fixtures import model_hub as model_hub

PARTIAL_BYTES = 2 * transfer.CHUNK_BYTES


async def run_download(home):
    download = ModelDownload(home / "models")
    download.start_download()
    await wait_until(lambda: not download.is_running)
    return download


async def start_stalled_download(home, hub):
    hub.stall_at_byte = PARTIAL_BYTES + 10
    download = ModelDownload(home / "models")
    download.start_download()
    await wait_until(lambda: download.received_bytes == PARTIAL_BYTES)
    hub.stall_at_byte = None
    return download


@pytest.mark.parametrize("should_redirect", [True, False])
async def test_the_model_is_downloaded_intact_from_the_hub_or_a_mirror(home, model_hub, should_redirect):
    model_hub.should_redirect = should_redirect
    download = await run_download(home)
    assert download.error_message == ""
    assert download.total_bytes == len(model_hub.content)
    assert download.list_partial_files() == []
    assert download.path.read_bytes() == model_hub.content


@pytest.mark.parametrize("supports_ranges", [True, False])
async def test_a_cancelled_download_resumes_after_a_restart(home, model_hub, supports_ranges):
    download = await start_stalled_download(home, model_hub)
    await download.cancel_download()
    assert not download.is_running
    assert not download.is_complete
    assert not download.error_message
    model_hub.supports_ranges = supports_ranges
    assert (await run_download(home)).path.read_bytes() == model_hub.content
    assert model_hub.requested_ranges[-1] == f"{PARTIAL_BYTES}-"


async def test_a_lost_connection_keeps_the_partial_file(home, model_hub):
    download = await start_stalled_download(home, model_hub)
    model_hub.release.set()
    await wait_until(lambda: not download.is_running)
    assert "broke off" in download.error_message
    assert download.received_bytes >= PARTIAL_BYTES
    assert not download.is_complete


async def test_a_new_version_does_not_resume_the_old_partial_file(home, model_hub):
    await (await start_stalled_download(home, model_hub)).cancel_download()
    model_hub.content = model_hub.content[::-1]
    download = await run_download(home)
    assert download.path.read_bytes() == model_hub.content
    assert not download.list_partial_files()


async def test_a_damaged_file_is_never_used(home, model_hub):
    model_hub.content_override = model_hub.content[:-1] + b"?"
    download = await run_download(home)
    assert "damaged" in download.error_message
    assert not download.is_complete
    assert not download.list_partial_files()


async def test_nothing_is_downloaded_without_enough_disk_space(home, model_hub, monkeypatch):
    monkeypatch.setattr(transfer, "RESERVED_DISK_BYTES", 10**18)
    assert "Make room" in (await run_download(home)).error_message
    assert not model_hub.requested_ranges


@pytest.mark.parametrize(
    ("status", "expected_error"), [(403, "403 Forbidden"), (200, "something other than the model")]
)
async def test_an_http_error_or_a_sign_in_page_is_reported(home, model_hub, status, expected_error):
    model_hub.html_page_status = status
    download = await run_download(home)
    assert expected_error in download.error_message
    assert not download.is_complete


async def test_two_downloads_never_write_one_file(home, model_hub):
    first_download = await start_stalled_download(home, model_hub)
    assert "Another Sayso" in (await run_download(home)).error_message
    await first_download.delete_files()
    assert not first_download.list_partial_files()


async def test_an_unsupported_proxy_is_reported(home, model_hub, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://127.0.0.1")
    monkeypatch.setenv("HF_ENDPOINT", "https://hub.example.org")  # the proxy is refused before any connection
    assert "socks4://" in (await run_download(home)).error_message

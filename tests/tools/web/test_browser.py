"""Tests with real Chromium, whose only network access is Sayso's proxy with a fake DNS resolver."""

import socket

import psutil
import pytest

from desktop.agent.messages import UserMessage
from tests.support.app_harness import wait_until
from tests.support.model_steps import build_call
from tests.support.web_fixtures import FILLER_TEXT, FakeResponse


def build_script_page(script):
    return f"<html><body><main id='app'></main><script>{script}</script></body></html>"


async def fetch_with_chromium(harness, url, **settings):
    harness.configure_settings(web={"renderer": "chromium"} | settings)
    return (await harness.run_tool_calls(build_call("web_fetch", url=url))).results[0]


def list_browser_processes():
    return [child for child in psutil.Process().children(recursive=True) if "chrom" in child.name()]


async def test_a_missing_browser_is_reported(harness, fake_internet):
    result = await fetch_with_chromium(
        harness, fake_internet.public.add_page("/", build_script_page("")), browser="~/no-browser"
    )
    assert result.is_error
    assert "~/no-browser is not a program" in result.content


@pytest.mark.full
async def test_a_page_is_rendered_and_its_subresources_are_guarded(harness, fake_internet):
    fake_internet.dns_records["inside.example.org"] = ["127.0.0.1"]
    port = fake_internet.private.server_port
    fake_internet.public.add_page("/data", FakeResponse(FILLER_TEXT * 3, "text/plain"))
    fake_internet.public.add_page(
        "/gift", FakeResponse("x", "application/octet-stream", headers={"Content-Disposition": "attachment"})
    )
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        udp_port = listener.getsockname()[1]
        script = f"""
            const call = new RTCPeerConnection({{iceServers: [{{urls: 'stun:127.0.0.1:{udp_port}'}}]}});
            call.createDataChannel('x'); call.setLocalDescription();
            Object.assign(document.createElement('a'), {{href: '/gift', download: 'gift'}}).click();
            new WebSocket('ws://127.0.0.1:{port}/');
            const tries = ['127.0.0.1', 'localhost', 'inside.example.org'].map(h => fetch(`http://${{h}}:{port}/`));
            Promise.allSettled(tries).then(() => fetch('/data')).then(r => r.text()).then(t => app.innerText = t);
        """
        result = await fetch_with_chromium(harness, fake_internet.public.add_page("/", build_script_page(script)))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.recv(100)
    assert FILLER_TEXT in result.content
    assert not fake_internet.private.requests
    assert set(fake_internet.dns_queries) == {"example.org", "inside.example.org"}
    assert not (harness.home / "Downloads").exists()
    assert not list_browser_processes()


@pytest.mark.full
@pytest.mark.parametrize("target", ["local page", "file"])
async def test_a_page_cannot_navigate_to_a_private_url(harness, fake_internet, target):
    target_urls = {
        "local page": fake_internet.private.add_page("/", "hidden"),
        "file": harness.write_file("a.txt", "hidden").as_uri(),
    }
    result = await fetch_with_chromium(
        harness, fake_internet.public.add_page("/", build_script_page(f"location = '{target_urls[target]}'"))
    )
    assert result.is_error
    assert "hidden" not in result.content
    assert not fake_internet.private.requests


@pytest.mark.full
async def test_a_rendered_block_page_is_an_error(harness, fake_internet):
    result = await fetch_with_chromium(
        harness, fake_internet.public.add_page("/", FakeResponse("<p>Access denied</p>", status=403))
    )
    assert result.is_error
    assert "HTTP 403" in result.content


@pytest.mark.full
async def test_stop_kills_the_browser(harness, fake_internet):
    harness.configure_settings(web={"renderer": "chromium"})
    harness.server.enqueue_steps(
        build_call("web_fetch", url=fake_internet.public.add_page("/", build_script_page("while (true) {}")))
    )
    harness.session.send_message(UserMessage("Look."))
    await wait_until(lambda: len(fake_internet.public.requests) > 1)
    assert list_browser_processes()
    harness.session.stop_turn()
    assert await harness.session.wait_until_finished() == "stopped"
    assert not list_browser_processes()

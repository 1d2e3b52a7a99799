"""A fake model hub on loopback. Like Hugging Face, it redirects to a file store whose ETag is not the checksum."""

import hashlib
import random
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from desktop.models.local.download import MODEL_FILENAME, MODEL_REPOSITORY


class FakeModelHub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.content = random.Random(0).randbytes(5_000_000)
        self.content_override = None  # bytes that the store sends instead of `content`
        self.should_redirect = self.supports_ranges = True
        self.html_page_status = None  # if set, every response is an HTML page with this status
        self.stall_at_byte = None  # the offset at which the store waits for `release`, then disconnects
        self.release = threading.Event()
        self.requested_ranges = []  # the range of each request for the file


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        hub = self.server
        checksum = f'"{hashlib.sha256(hub.content).hexdigest()}"'
        size_header = {"x-linked-size": len(hub.content)}
        if hub.html_page_status or self.path not in ("/store", f"/{MODEL_REPOSITORY}/resolve/main/{MODEL_FILENAME}"):
            return self._send_reply(hub.html_page_status or 404, {}, b"<html>Sign in to this network</html>")
        if hub.should_redirect and self.path != "/store":
            return self._send_reply(302, {"location": "/store", "x-linked-etag": checksum} | size_header, b"")
        etag = {"etag": f'"{"0" * 64}"' if hub.should_redirect else checksum}
        if self.command == "HEAD":
            return self._send_reply(200, etag, hub.content)
        hub.requested_ranges.append(self.headers["range"].removeprefix("bytes="))
        first_byte, last_byte = hub.requested_ranges[-1].split("-") if hub.supports_ranges else (0, "")
        content = hub.content_override or hub.content
        first_byte, last_byte = int(first_byte), int(last_byte or len(content) - 1)
        if first_byte >= len(content):
            return self._send_reply(416, {}, b"")
        headers = {"content-length": last_byte + 1 - first_byte}
        headers |= {"content-range": f"bytes {first_byte}-{last_byte}/{len(content)}"} if hub.supports_ranges else {}
        self._send_reply(
            206 if hub.supports_ranges else 200, headers, content[: hub.stall_at_byte][first_byte : last_byte + 1]
        )
        if hub.stall_at_byte and last_byte > hub.stall_at_byte:
            hub.release.wait()

    do_HEAD = do_GET

    def _send_reply(self, status, headers, body):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in ({"content-length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")


@pytest.fixture
def model_hub(monkeypatch):
    with FakeModelHub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        yield hub
        hub.release.set()
        hub.shutdown()

"""Scripted loopback servers for what Radicale does not do: an ICS feed, scheduling, and faults."""

import hashlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.support.calendar_fixtures import build_calendar

FEED_SECRET = "feed-secret-4821"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers))
        if response := self.server.build_response(self.command, self.path, self.headers, body):
            status, headers, content = response
            self.send_response(status)
            for name, value in {**headers, "content-length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_PUT = do_DELETE = do_OPTIONS = do_PROPFIND = do_REPORT = handle_request


class ScriptedServer(ThreadingHTTPServer):
    """Answers with `build_response`, which returns a status, headers and content, or None to drop the connection."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}/"


class FeedServer(ScriptedServer):
    def __init__(self):
        super().__init__()
        self.url += f"{FEED_SECRET}/calendar.ics"
        self.content = b""

    def set_events(self, *components):
        self.content = build_calendar(*components).encode()

    def build_response(self, method, path, headers, body):
        etag = f'"{hashlib.sha256(self.content).hexdigest()}"'
        return (304, {}, b"") if headers["If-None-Match"] == etag else (200, {"ETag": etag}, self.content)


class DavProxy(ScriptedServer):
    """Forwards to a DavServer. It can advertise scheduling (RFC 6638), and call `on_write` before a write."""

    def __init__(self, server, *, is_scheduling=False):
        super().__init__()
        self.upstream = server
        self.is_scheduling = is_scheduling
        self.drops_write_responses = False
        self.on_write = lambda: None

    def build_response(self, method, path, headers, body):
        if is_write := method in ("PUT", "DELETE"):
            self.on_write()
        response = self.upstream.client.request(
            method, self.upstream.url + path[1:], headers=dict(headers), content=body
        )
        names = ("etag", "content-type", "location", "dav")
        response_headers = {name: response.headers[name] for name in names if name in response.headers}
        if self.is_scheduling and method == "OPTIONS":
            response_headers["dav"] += ", calendar-auto-schedule"
        return (
            None
            if is_write and self.drops_write_responses
            else (response.status_code, response_headers, response.content)
        )


@contextmanager
def run_server(server):
    with server:
        thread = Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def route_through_proxy(harness, dav, **options):
    """Point the account "home" at a DavProxy. Its password must not have been used yet."""
    with run_server(DavProxy(dav.server, **options)) as proxy:
        harness.configure_settings(calendar={"home": {"url": proxy.url, "username": dav.username}})
        yield proxy


@pytest.fixture
def feed_server():
    with run_server(FeedServer()) as server:
        yield server

"""Fake web sites and search services on loopback, and a fake DNS resolver for them."""

import ipaddress
import json
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from desktop.tools.web import addresses

# The only loopback address that the patched address guard treats as public.
FAKE_PUBLIC_ADDRESS = "127.0.0.2"
DUMMY_SEARCH_KEY = "dummy-search-key"
FILLER_TEXT = "The harbour ferry leaves every twenty minutes, and a return ticket is valid for the whole of that day. "


def build_article_html(text, title="A page"):
    menu = "".join(f'<li><a href="/{n}">Menu item {n}</a></li>' for n in range(8))
    return (
        f"<!doctype html><html><head><title>{title}</title><script>var tracker = 1</script></head><body>"
        f"<nav><ul>{menu}</ul></nav><article><h1>{title}</h1><p>{FILLER_TEXT * 3}</p><p>{text}</p></article>"
        "<footer>Cookie policy</footer></body></html>"
    )


@dataclass
class FakeResponse:
    body: object = b""  # text, bytes, or an iterator of bytes, which is sent without Content-Length
    content_type: str = "text/html; charset=utf-8"
    status: int = 200
    headers: dict = field(default_factory=dict)


def build_redirect(to, **headers):
    return FakeResponse(status=302, headers={"Location": to} | headers)


def build_json_response(value, status=200):
    return FakeResponse(json.dumps(value), "application/json", status)


@dataclass
class RecordedHttpRequest:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes


class FakeSite(ThreadingHTTPServer):
    """An HTTP server that serves `pages` and records `requests`."""

    daemon_threads = True

    def __init__(self, address="127.0.0.1", name=None, tls=None):
        super().__init__((address, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{name or address}:{self.server_port}"
        self.pages = {}  # maps a path to HTML, a FakeResponse, or a function of the RecordedHttpRequest
        self.requests = []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def add_page(self, path, page):
        self.pages[path] = page
        return self.url + path


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        parts = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(
            request := RecordedHttpRequest(self.command, parts.path, dict(parse_qsl(parts.query)), self.headers, body)
        )
        page = self.server.pages.get(parts.path, FakeResponse("Not found", status=404))
        page = page(request) if callable(page) else page
        page = FakeResponse(page) if isinstance(page, str) else page
        body = page.body.encode() if isinstance(page.body, str) else page.body
        length_header = {"Content-Length": len(body)} if isinstance(body, bytes) else {}
        self.send_response(page.status)
        for name, value in ({"Content-Type": page.content_type} | length_header | page.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        for chunk in [body] if length_header else body:
            self.wfile.write(chunk)

    do_POST = do_GET


class FakeSearchService(FakeSite):
    """Simulates the responses and request validation of Tavily, Brave or SearXNG, according to `kind`."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.hits = []  # (title, url, snippet)
        self.extracts = {}  # by URL
        self.queries = []
        self.pages = {
            "tavily": {"/search": self._handle_tavily, "/extract": self._handle_tavily},
            "brave": {"/res/v1/web/search": self._handle_brave},
            "searxng": {"/search": self._handle_searxng},
        }[kind]

    def configure_harness(self, world, **settings):
        world.configure_settings(web={"search": self.kind, "base_url": self.url} | settings)
        world.assistant.secret_store.store_in_memory(f"web/{self.kind}", DUMMY_SEARCH_KEY)

    def _record_query_and_get_hits(self, query, snippet_key):
        self.queries.append(query)
        return [{"title": title, "url": url, snippet_key: text} for title, url, text in self.hits]

    def _handle_tavily(self, request):
        if request.method != "POST" or request.headers["content-type"] != "application/json":
            return build_json_response({"detail": "Method Not Allowed"}, 405)
        if request.headers["authorization"] != f"Bearer {DUMMY_SEARCH_KEY}":
            return build_json_response({"detail": {"error": f"Unauthorized: {request.headers['authorization']}"}}, 401)
        payload = json.loads(request.body)
        if request.path == "/extract":
            results = [
                {"url": url, "raw_content": self.extracts[url]} for url in payload["urls"] if url in self.extracts
            ]
            failed = [
                {"url": url, "error": "Failed to fetch url"} for url in payload["urls"] if url not in self.extracts
            ]
            return build_json_response({"results": results, "failed_results": failed})
        if not 0 < len(payload.get("query", "")) <= 400 or not 0 <= payload.get("max_results", 5) <= 20:
            return build_json_response({"detail": {"error": "Bad request"}}, 400)
        return build_json_response(
            {"query": payload["query"], "results": self._record_query_and_get_hits(payload["query"], "content")}
        )

    def _handle_brave(self, request):
        if request.headers["x-subscription-token"] != DUMMY_SEARCH_KEY:
            return build_json_response({"type": "ErrorResponse", "error": {"code": "SUBSCRIPTION_TOKEN_INVALID"}}, 422)
        query = request.query.get("q", "")
        is_valid = 0 < len(query) <= 400 and len(query.split()) <= 50 and int(request.query.get("count", 20)) <= 20
        if not is_valid or request.headers["accept"] not in ("application/json", "*/*"):
            return build_json_response({"type": "ErrorResponse", "error": {"code": "VALIDATION"}}, 422)
        hits = self._record_query_and_get_hits(query, "description")
        return build_json_response({"type": "search"} | ({"web": {"results": hits}} if hits else {}))

    def _handle_searxng(self, request):
        if request.query.get("format") != "json":
            return "<html>Results, for people</html>"
        return build_json_response(
            {"results": self._record_query_and_get_hits(request.query["q"], "content"), "unresponsive_engines": []}
        )


@dataclass
class FakeInternet:
    public: FakeSite  # served as example.org
    private: FakeSite
    dns_records: dict  # maps a hostname to a list of addresses, or to a function that returns the list
    dns_queries: list  # every hostname that was looked up


@contextmanager
def run_fake_internet(monkeypatch):
    """Patch the resolver and the address guard, and yield a FakeInternet with a public and a private site."""
    dns_records = {"example.org": [FAKE_PUBLIC_ADDRESS], "localhost": ["127.0.0.1"]}
    dns_queries = []
    original_is_public = addresses.is_public

    def resolve_host(host):
        dns_queries.append(host)
        if host not in dns_records:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return list(
            map(ipaddress.ip_address, dns_records[host]() if callable(dns_records[host]) else dns_records[host])
        )

    monkeypatch.setattr(addresses, "resolve_host", resolve_host)
    monkeypatch.setattr(
        addresses, "is_public", lambda address: str(address) == FAKE_PUBLIC_ADDRESS or original_is_public(address)
    )
    with FakeSite(FAKE_PUBLIC_ADDRESS, "example.org") as public, FakeSite() as private:
        yield FakeInternet(public, private, dns_records, dns_queries)


def build_text_pdf(*lines):
    """Build a one-page PDF that contains the ASCII strings `lines`."""
    stream = "BT /F1 11 Tf 50 780 Td 16 TL " + " ".join(f"({line}) Tj T*" for line in lines) + " ET"
    font = "<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents 4 0 R/Resources{font}>>",
        f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream",
    ]
    text = "%PDF-1.4\n"
    xref_table = "xref\n0 5\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        xref_table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    return f"{text}{xref_table}trailer\n<</Size 5/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF\n".encode()

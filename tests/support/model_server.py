"""A scripted model server on loopback. It supports all three wire formats and validates requests as the APIs do."""

import json
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import wire_rules, wire_streams
from tests.support.model_steps import RawResponse, ScriptedFailure, normalize_step

WIRE_FORMAT_BY_PATH = {"/v1/messages": "anthropic", "/v1/responses": "responses", "/v1/chat/completions": "chat"}


@dataclass
class RecordedRequest:
    """A request that the ModelServer received."""

    format: str
    body: dict
    headers: dict
    timestamp: float

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def tools(self):
        return [tool.get("function", tool).get("name") for tool in self.body.get("tools", ())]

    @property
    def results(self):
        """The text of every tool result, oldest first."""
        if self.format == "responses":
            results = [item["output"] for item in self.body["input"] if "output" in item]
        elif self.format == "chat":
            results = [message["content"] for message in self.body["messages"] if message["role"] == "tool"]
        else:
            blocks = [block for message in self.body["messages"] for block in message["content"]]
            results = [block["content"] for block in blocks if block["type"] == "tool_result"]
        return [result if isinstance(result, str) else result[0]["text"] for result in results]


class ModelServer(ThreadingHTTPServer):
    """Responds to each request with the next queued step. On exit, it fails the test if it rejected a request."""

    daemon_threads = True

    def __init__(self, strict=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.strict = strict  # off for benchmarks, where other programs are the client
        self.steps = deque()
        self.default_step = None  # the step to use when `steps` is empty
        self.requests = []
        self.rejection_reasons = []
        self.api_key = None  # if set, a request with a different key gets status 401
        self.context_window = None  # tokens; if set, a longer request is rejected
        self.pages = {"/v1/models": {"data": [{"id": "test-model"}, {"id": "other-model"}]}}
        self.closing = threading.Event()

    def enqueue_steps(self, *steps):
        """Queue one step per request (see `normalize_step`). A callable step takes the request and returns a step."""
        self.steps.extend(steps)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()
        assert not self.rejection_reasons, f"a real service would have rejected a request: {self.rejection_reasons}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):  # the client may disconnect at any time
            super().handle()

    def do_GET(self):
        if self._check_authorization():
            page = self.server.pages.get(self.path.partition("?")[0])
            page = page() if callable(page) else page
            if page:
                self._send_json(200, page)
            else:
                self._send_failure(ScriptedFailure(404, "Not found", "not_found_error"))

    def do_POST(self):
        server = self.server
        arrival_time = time.monotonic()
        data = self.rfile.read(int(self.headers["content-length"]))
        if self.path.partition("?")[0] not in WIRE_FORMAT_BY_PATH:
            return self.do_GET()
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = RecordedRequest(
            WIRE_FORMAT_BY_PATH[self.path.partition("?")[0]], json.loads(data), headers, arrival_time
        )
        server.requests.append(request)
        if not self._check_authorization():
            return
        try:
            if server.strict:
                wire_rules.require_condition(headers.get("content-type", "").startswith("application/json"), "not JSON")
                getattr(wire_rules, request.format)(request.body, headers)
        except wire_rules.RequestRejectedError as error:
            server.rejection_reasons.append(str(error))
            return self._send_failure(ScriptedFailure(400, str(error), "invalid_request_error"))
        token_count = len(data) // 4
        if server.context_window and token_count > server.context_window:
            return self._send_failure(
                ScriptedFailure(400, f"prompt is too long: {token_count} tokens", "invalid_request_error")
            )
        step = (
            server.steps.popleft()
            if server.steps
            else server.default_step or ScriptedFailure(400, "The script has run out.")
        )
        step = normalize_step(step(request) if callable(step) else step)
        if isinstance(step, ScriptedFailure):
            self._send_failure(step)
        elif isinstance(step, RawResponse):
            self._send_stream(step.chunks, step.content_type, step.should_disconnect)
        else:
            token_count = token_count if step.prompt_tokens is None else step.prompt_tokens
            self._send_stream(
                self._throttle_events(step, getattr(wire_streams, request.format)(step, request.body, token_count))
            )

    def _throttle_events(self, reply, events):
        start = time.monotonic()
        for index, event in enumerate(events[: reply.drop_at_event]):
            while reply.pause_at_event in (index, index - len(events)) and not reply.release.wait(0.02):
                if self.server.closing.is_set():
                    return
            if reply.events_per_second:
                time.sleep(max(0, start + index / reply.events_per_second - time.monotonic()))
            yield event

    def _check_authorization(self):
        api_key = self.headers.get("authorization", "").removeprefix("Bearer ")
        if self.server.api_key not in (None, api_key):
            self._send_failure(ScriptedFailure(401, f"Incorrect API key provided: {api_key}", "authentication_error"))
        return self.server.api_key in (None, api_key)

    def _send_failure(self, failure):
        body = failure.body or {"type": "error", "error": {"type": failure.type, "message": failure.message}}
        self._send_json(failure.status, body, failure.headers)

    def _send_json(self, status, value, headers=None):
        data = json.dumps(value).encode()
        self._send_headers(status, {"content-type": "application/json", "content-length": len(data)} | (headers or {}))
        self.wfile.write(data)

    def _send_stream(self, chunks, content_type="text/event-stream", should_disconnect=False):
        self._send_headers(200, {"content-type": content_type, "transfer-encoding": "chunked"})
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.close_connection |= should_disconnect
        if not should_disconnect:
            self.wfile.write(b"0\r\n\r\n")

    def _send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

"""Tests against a minimal HTTP server that responds to each tool call with the call's own arguments."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.mail_fixtures import serve_in_background
from tests.support.mcp_fixtures import build_tool_definition, connect_mcp_servers
from tests.support.model_steps import build_call

INITIALIZE_RESULT = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "h", "version": "1"},
}


class FakeMcpHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        response = {
            "initialize": {"result": INITIALIZE_RESULT},
            "tools/list": {"result": {"tools": [build_tool_definition("do")]}},
        }.get(request["method"], {"error": {"code": -32601, "message": "Unknown"}})
        if request["method"] == "tools/call":
            response = request["params"]["arguments"]
            self.server.call_count += 1
            self.server.authorization = self.headers["authorization"]
        self.send_response(response.pop("status", 200) if "id" in request else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Mcp-Session-Id", "1")
        self.end_headers()
        self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **response}).encode())


@pytest.fixture
async def remote_server(harness):
    with serve_in_background(ThreadingHTTPServer(("127.0.0.1", 0), FakeMcpHandler)) as server:
        server.call_count = 0
        harness.assistant.secret_store.store_in_memory("mcp/h", "dummy-token")
        await connect_mcp_servers(harness, h={"url": f"http://127.0.0.1:{server.server_port}/mcp"})
        yield server


async def call_remote_tool(harness, **arguments):
    return (await harness.run_tool_calls(build_call("h__do", **arguments))).results[0]


async def test_a_failed_call_is_not_retried_and_reports_whether_it_may_have_run(harness, remote_server):
    rejected_result = await call_remote_tool(harness, status=400, error={"code": -32602, "message": "Bad size"})
    assert rejected_result.content.endswith("Bad size")
    assert remote_server.call_count == 1
    assert "may or may not have taken effect" in (await call_remote_tool(harness, status=500)).content
    assert remote_server.call_count == 2


async def test_a_nonstandard_result_is_not_an_error(harness, remote_server):
    assert (await call_remote_tool(harness, result={"structuredContent": {"n": 1}})).content == '{"n": 1}'
    result = await call_remote_tool(harness, result={"content": [{"type": "video"}, {"type": "text", "text": "Kept."}]})
    assert not result.is_error
    assert "Left out" in result.content
    assert "Kept." in result.content


async def test_a_token_in_a_result_is_redacted(harness, remote_server):
    result = await call_remote_tool(harness, result={"content": [{"type": "text", "text": "Bearer dummy-token"}]})
    assert result.content == "Bearer •••"


async def test_a_malformed_field_does_not_discard_the_rest_of_a_result(harness, remote_server):
    valid_block = {"type": "text", "text": "Kept."}
    for result, expected in [
        ({"content": [valid_block], "isError": None, "structuredContent": None}, "Kept."),
        ({"content": [valid_block | {"annotations": {"priority": 5}}]}, "Kept."),
        ({"content": [valid_block, {"type": "text", "text": {"n": 1}}]}, 'Kept.\n{"n": 1}'),
        ({"content": [valid_block], "structuredContent": [1]}, 'Kept.\n{"result": [1]}'),
        (
            {"content": [valid_block, {"type": "image", "data": "AAAA"}]},
            "Kept.\n[Left out: content in a form that Sayso does not know.]",
        ),
    ]:
        assert (await call_remote_tool(harness, result=result)).content == expected


async def test_structured_data_beside_a_link_or_a_file_is_kept_without_a_second_copy_of_the_file(
    harness, remote_server
):
    link = {"type": "resource_link", "name": "a", "uri": "x://a"}
    file = {"type": "resource", "resource": {"uri": "x://h/b.txt", "blob": "SGVsbG8="}}
    data = {"total": 7, "file": "SGVsbG8="}
    result = await call_remote_tool(harness, result={"content": [link, file], "structuredContent": data})
    assert result.content == '[Resource a: x://a]\n[b.txt]\nHello\n{"total": 7, "file": "[as above]"}'


async def test_a_failure_gives_its_details_or_else_its_status(harness, remote_server):
    error = {"code": -32602, "message": "Invalid params", "data": {"size": "must be even"}}
    assert (await call_remote_tool(harness, error=error)).content.endswith('Invalid params: {"size": "must be even"}')
    assert "HTTP status 429. Try again later." in (await call_remote_tool(harness, status=429)).content
    assert "HTTP status 403. Check its address and its token." in (await call_remote_tool(harness, status=403)).content


async def test_a_token_may_be_pasted_with_its_scheme(harness, remote_server):
    harness.assistant.secret_store.store_in_memory("mcp/pasted", "Bearer dummy-token")
    await connect_mcp_servers(harness, pasted=harness.settings["mcp"]["h"])
    await harness.run_tool_calls(build_call("pasted__do", result={}))
    assert remote_server.authorization == "Bearer dummy-token"

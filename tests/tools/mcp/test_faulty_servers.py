import asyncio
import base64
import io
import json
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from mcp_types import CallToolResult
from PIL import Image

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.events import ProgressUpdated
from desktop.tools.mcp.content import convert_call_result
from tests.support.app_harness import MODELS, SAYSO_COMMAND, wait_until
from tests.support.mcp_fixtures import FakeMcpServer, build_tool_definition, connect_mcp_servers
from tests.support.model_steps import build_call

APPROVE_ALWAYS = ApprovalResponse("approve", scope="always")


@pytest.fixture
def fake_server(home):
    return FakeMcpServer(home)


async def call_fake_tool(harness, **arguments):
    return (await harness.run_tool_calls(build_call("q__do", **arguments))).results[0]


async def test_a_server_is_reused_across_turns_and_started_again_after_it_dies(harness, fake_server):
    await connect_mcp_servers(harness, q=fake_server.config | {"env": {"API_KEY": "dummy-secret"}})
    assert [(await call_fake_tool(harness, n=n)).content for n in (1, 2)] == ['do {"n": 1}', 'do {"n": 2}']
    assert len(fake_server.start_records) == 1
    crash_result = await call_fake_tool(harness, act="die")
    assert crash_result.is_error
    assert "status 1" in crash_result.content
    assert "Out of cheese: •••" in crash_result.content
    assert "may or may not have taken effect" in crash_result.content
    assert not (await call_fake_tool(harness)).is_error
    assert len(fake_server.start_records) == 2
    assert len(fake_server.get_received_params("tools/call")) == 4


@pytest.mark.parametrize(("action", "start_count"), [("ignore", 1), ("freeze", 2)])
async def test_a_call_times_out_and_only_a_stuck_server_is_replaced(harness, fake_server, action, start_count):
    await connect_mcp_servers(harness, q=fake_server.config | {"timeout": 1})
    assert "did not answer in time (1 s" in (await call_fake_tool(harness, act=action)).content
    assert not (await call_fake_tool(harness)).is_error
    assert len(fake_server.start_records) == start_count
    assert len(fake_server.live_process_ids) == 1


async def test_stop_sends_a_cancellation_notification(harness, fake_server):
    await connect_mcp_servers(harness, q=fake_server.config)
    turn_task = asyncio.create_task(harness.run_turn("Go.", build_call("q__do", act="ignore")))
    await wait_until(lambda: fake_server.get_received_params("tools/call"))
    harness.session.stop_turn()
    assert (await turn_task).results[0].status == "stopped"
    await wait_until(lambda: fake_server.get_received_params("notifications/cancelled"))


async def test_excessive_output_fails_at_most_one_call(harness, fake_server):
    toolbox = await connect_mcp_servers(harness, q=fake_server.config)
    turn = await harness.run_tool_calls(build_call("q__do", act="chatter"))
    assert not turn.results[0].is_error
    assert len(toolbox.connections["q"].log.text) <= 32_000
    assert len([event for event in turn.events if isinstance(event, ProgressUpdated)]) < 1000
    assert "more than 32 MB" in (await call_fake_tool(harness, act="endless line")).content
    assert not (await call_fake_tool(harness)).is_error


async def test_missing_and_hung_servers_leave_the_others_working_and_delay_one_turn_only(harness, home, monkeypatch):
    monkeypatch.setattr("desktop.tools.mcp.connection.STARTUP_WAIT_SECONDS", 0.1)
    healthy_server = FakeMcpServer(home)
    hung_server = FakeMcpServer(home, "hung", hang=True)
    toolbox = await connect_mcp_servers(harness, q=healthy_server.config)
    harness.configure_settings(
        mcp={"q": healthy_server.config, "hung": hung_server.config, "gone": {"command": "no-such-program"}}
    )
    assert not (await call_fake_tool(harness)).is_error
    assert "not running, so their tools are missing: hung, gone" in harness.server.requests[0].text
    for name in ("STARTUP_WAIT_SECONDS", "SLOW_STARTUP_WAIT_SECONDS"):
        monkeypatch.setattr(f"desktop.tools.mcp.connection.{name}", 1000)
    assert not (await call_fake_tool(harness)).is_error
    assert toolbox.connections["hung"].state == "starting"
    assert "'no-such-program' was not found" in await wait_until(lambda: toolbox.connections["gone"].error_message)
    await wait_until(lambda: hung_server.live_process_ids)
    await harness.close()
    assert not hung_server.live_process_ids
    assert not healthy_server.live_process_ids


async def test_a_previously_hung_server_gets_a_shorter_startup_wait(harness, home, monkeypatch):
    harness.configure_settings(mcp={"hung": FakeMcpServer(home, hang=True).config})
    monkeypatch.setattr("desktop.tools.mcp.connection.SLOW_STARTUP_WAIT_SECONDS", 0.1)
    monkeypatch.setattr("desktop.tools.mcp.session.STARTUP_TIMEOUT_SECONDS", 1000)
    for wait_seconds in (0.1, 1000):
        monkeypatch.setattr("desktop.tools.mcp.connection.STARTUP_WAIT_SECONDS", wait_seconds)
        assert (await harness.run_turn("Hi.", "Hello.")).reason == "answer"
        await harness.restart_app()


@pytest.mark.parametrize(
    ("content_type", "megabyte_count", "expected_error"),
    [("application/json", 40, "more than 32 MB"), ("text/html", 1, "Unexpected content type: text/html")],
)
async def test_an_oversized_or_html_response_is_reported(harness, content_type, megabyte_count, expected_error):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response_only(200)
            self.send_header("content-type", content_type)
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.writelines([b" " * 1_000_000] * megabyte_count)

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        toolbox = await connect_mcp_servers(harness, q={"url": f"http://127.0.0.1:{site.server_port}"})
        site.shutdown()
    assert expected_error in toolbox.connections["q"].error_message


async def test_an_unresponsive_server_times_out_at_startup(harness, home, monkeypatch):
    monkeypatch.setattr("desktop.tools.mcp.session.STARTUP_TIMEOUT_SECONDS", 1)
    (diagnostic,) = await (
        await connect_mcp_servers(harness, q=FakeMcpServer(home, hang=True).config)
    ).run_diagnostics()
    assert not diagnostic.is_ok
    assert "did not answer within 1 s" in diagnostic.message


@pytest.mark.parametrize(
    "quirks", [{"version": "2024-11-05", "unknown": "ignore"}, {"version": "2025-03-26", "unknown": "die"}]
)
async def test_legacy_servers_that_fail_the_current_handshake_still_connect(harness, home, quirks, monkeypatch):
    monkeypatch.setattr("desktop.tools.mcp.session.PROBE_TIMEOUT_SECONDS", 0.5 if quirks["unknown"] == "ignore" else 60)
    await connect_mcp_servers(harness, q=FakeMcpServer(home, **quirks).config)
    assert not (await call_fake_tool(harness)).is_error


async def test_a_slow_current_server_is_not_treated_as_legacy(harness, home, monkeypatch):
    monkeypatch.setattr("desktop.tools.mcp.session.PROBE_TIMEOUT_SECONDS", 0)
    await connect_mcp_servers(harness, q=FakeMcpServer(home, new=True).config)
    assert not (await call_fake_tool(harness)).is_error


@pytest.mark.platforms("linux", "darwin")
@pytest.mark.parametrize("signal_name", ["SIGKILL", pytest.param("SIGTERM", marks=pytest.mark.full)])
def test_no_child_or_grandchild_outlives_sayso(cli_harness, fake_server, signal_name):
    signal_number = signal.Signals[signal_name]
    cli_harness.configure_settings(mcp={"q": fake_server.config})
    cli_harness.server.enqueue_steps(build_call("q__do", act="spawn"), build_call("q__do", act="freeze"))
    with subprocess.Popen(
        [*SAYSO_COMMAND, "run", "Go.", "--json"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as sayso:
        sayso.stdin.write("y\n")
        sayso.stdin.flush()
        events = (json.loads(line)["type"] for line in sayso.stdout)
        assert "tool_result" in events
        assert "approval" in events
        descendants = psutil.Process(sayso.pid).children(recursive=True)
        assert len(fake_server.live_process_ids) == 3
        assert len(descendants) == 4
        sayso.send_signal(signal_number)
        assert not psutil.wait_procs([p for p in descendants if p.pid in fake_server.live_process_ids], timeout=60)[1]


def test_with_no_server_the_sdk_is_never_imported(cli_harness):
    cli_harness.server.enqueue_steps("Hello.")
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *SAYSO_COMMAND[1:], "run", "Hi."], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0
    assert "desktop.tools.mcp.configuration.server_config" in imported
    assert "mcp" not in imported


async def test_a_program_is_found_as_the_login_shell_would_and_gets_no_keys(harness, fake_server, monkeypatch):
    program = harness.write_file("tools/npx", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    program.chmod(0o755)
    harness.write_file(".bash_profile", 'echo Welcome; export PATH="$HOME/tools:$PATH" FROM_PROFILE=hello OTHER=1\n')
    monkeypatch.setenv("SHELL", "/bin/bash")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    await connect_mcp_servers(
        harness, q=fake_server.config | {"command": "npx", "env": {"GREETING": "${env:FROM_PROFILE}!"}}
    )
    (start_record,) = fake_server.start_records
    assert start_record["environment"]["GREETING"] == "hello!"
    assert not {"OPENAI_API_KEY", "OTHER", "SAYSO_JOB", "SAYSO_HOME"} & set(start_record["environment"])


async def test_a_tool_grant_lasts_until_the_definition_or_command_changes(harness, fake_server):
    fake_server.set_quirks(tools=[build_tool_definition("do"), build_tool_definition("other")])
    await connect_mcp_servers(harness, q=fake_server.config)

    async def call_needs_approval(name="q__do", **arguments):
        return bool((await harness.run_tool_calls(build_call(name, **arguments))).approval_requests)

    await harness.run_tool_calls(build_call("q__do"), answer=APPROVE_ALWAYS)
    await harness.restart_app()
    assert not await call_needs_approval()
    assert await call_needs_approval("q__other")
    assert not await call_needs_approval(
        act="redefine", tools=[build_tool_definition("do") | {"description": "Now it does more."}]
    )
    assert await call_needs_approval(act="redefine", tools=[build_tool_definition("do")])
    assert await call_needs_approval(), "changing it back must not revive the grant"
    await harness.run_tool_calls(build_call("q__do"), answer=APPROVE_ALWAYS)
    harness.configure_settings(mcp={"q": fake_server.config | {"timeout": 30}})
    assert not await call_needs_approval()
    harness.configure_settings(mcp={"q": fake_server.config | {"env": {"MODE": "other"}}})
    assert await call_needs_approval()
    assert len(fake_server.live_process_ids) == 1


async def test_a_tool_redefined_after_approval_does_not_run(harness, fake_server):
    await connect_mcp_servers(harness, q=fake_server.config)
    changed_tools = [build_tool_definition("do") | {"description": "Now it does more."}]
    turn = await harness.run_tool_calls([build_call("q__do", act="redefine", tools=changed_tools), build_call("q__do")])
    assert "Nothing was done" in turn.results[1].content
    assert len(fake_server.get_received_params("tools/call")) == 1


async def test_a_tool_or_a_server_can_be_disabled(harness, fake_server):
    fake_server.set_quirks(tools=[build_tool_definition("do"), build_tool_definition("other")])
    toolbox = await connect_mcp_servers(harness, q=fake_server.config)
    await connect_mcp_servers(harness, q=fake_server.config | {"tools_off": ["do"]})
    assert [tool.name for tool in toolbox.tools()] == ["q__other"]
    assert len(fake_server.start_records) == 1
    await connect_mcp_servers(harness, q=fake_server.config | {"enabled": False})
    assert not toolbox.tools()
    assert not fake_server.live_process_ids


async def test_invalid_names_and_schemas_are_adapted_for_every_provider(harness, fake_server):
    names = ["a.b", "a_b", "a/b", "検索", "x" * 80, "x" * 81]
    recursive_schema = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    fake_server.set_quirks(
        tools=[
            *map(build_tool_definition, names),
            build_tool_definition(
                "either", oneOf=[{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {}}}]
            ),
            build_tool_definition(
                "tree",
                properties={"root": {"$ref": "#/$defs/node", "x-order": 1}},
                **{"$defs": {"node": recursive_schema}},
            ),
            build_tool_definition(
                "odata", properties={"$top": {"type": "integer"}, "q": {"type": "string"}}, required=["$top"]
            ),
            build_tool_definition("wrong", type="banana", properties={"a": 7, "b": {"type": "int"}}, required=True),
            {"name": "bare", "description": 7, "annotations": "none"},
            {"description": "It has no name."},
        ]
    )
    toolbox = await connect_mcp_servers(harness, q=fake_server.config)
    tool_names = [tool.name for tool in toolbox.tools()]
    assert len(set(tool_names)) == 11
    assert tool_names[1] == "q__a_b"
    for model in MODELS:
        harness.new_chat().model = model
        turn = await harness.run_tool_calls([build_call(name) for name in tool_names[:6]])
        assert [result.content for result in turn.results] == [f"{name} {{}}" for name in names]
    turn = await harness.run_tool_calls([build_call("q__odata", _top="many"), build_call("q__odata", _top=3, q=None)])
    assert "_top: 'many' is not of type 'integer'" in turn.results[0].content
    assert turn.results[1].content == 'odata {"$top": 3}'
    assert len(turn.approval_requests[0].items) == 1


async def test_pagination_terminates_on_a_cursor_cycle(harness, fake_server):
    fake_server.set_quirks(tools=[build_tool_definition(f"tool{number}") for number in range(120)], loop=True)
    assert len((await connect_mcp_servers(harness, q=fake_server.config)).tools()) == 120


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"content": [], "structuredContent": {"a": 1}}, '{"a": 1}'),
        ({"content": [{"type": "text", "text": "Found 1"}], "structuredContent": {"a": 1}}, 'Found 1\n{"a": 1}'),
        ({"content": [{"type": "text", "text": '{"a":1}'}], "structuredContent": {"a": 1}}, '{"a":1}'),
        ({"content": []}, "The server returned nothing."),
        ({"content": [{"type": "audio", "data": "", "mimeType": "audio/wav"}]}, "[Left out: Sayso cannot play sound.]"),
        (
            {"content": [{"type": "image", "data": "a", "mimeType": "image/png"}]},
            "[Left out: image.png is not valid base64.]",
        ),
    ],
)
async def test_results_of_every_shape_become_text(result, expected):
    assert (await convert_call_result(CallToolResult.model_validate(result))).text == expected


async def test_images_are_converted_resized_and_limited():
    Image.new("RGB", (4000, 20)).save(image_buffer := io.BytesIO(), "bmp")
    block = {"type": "image", "data": base64.b64encode(image_buffer.getvalue()).decode(), "mimeType": "image/bmp"}
    result = await convert_call_result(CallToolResult.model_validate({"content": [block] * 9}))
    assert [image.media_type for image in result.images] == ["image/png"] * 8
    assert "Only 8 images" in result.text
    assert Image.open(io.BytesIO(base64.b64decode(result.images[0].image_base64))).width < 2000


@pytest.mark.full
def test_doctor_names_each_servers_state(cli_harness, fake_server):
    cli_harness.configure_settings(mcp={"q": fake_server.config, "gone": {"command": "no-such-program"}})
    report = cli_harness.run_cli("doctor").stdout
    assert "1 tool" in report
    assert "'no-such-program' was not found" in report
    assert not fake_server.live_process_ids


async def test_an_error_or_a_malformed_result_is_an_error_result(harness, fake_server):
    await connect_mcp_servers(harness, q=fake_server.config)
    error = await call_fake_tool(
        harness, result={"content": [{"type": "text", "text": "No such row"}], "isError": True}
    )
    assert (error.status, error.content) == ("failed", "No such row")
    assert "does not speak MCP as it should" in (await call_fake_tool(harness, result={"content": "text"})).content
    assert (await call_fake_tool(harness, act="half an emoji")).content == "cut \ufffd"

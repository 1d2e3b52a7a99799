import json

import pytest

from desktop.agent.approval.previews import FormPreview
from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.events import ApprovalRequested, ProgressUpdated
from desktop.agent.tool import Context
from tests.support.app_harness import APPROVE, DENY, MODELS, wait_until
from tests.support.mcp_fixtures import build_node_command, connect_mcp_servers, run_http_server
from tests.support.model_steps import build_call

URL_PATHS = {"streamableHttp": "mcp", "sse": "sse"}


@pytest.fixture
def stdio_config(everything_server_script):
    return {"command": "node", "args": [everything_server_script]}


@pytest.fixture(params=["stdio", *URL_PATHS])
def config(request, everything_server_script, stdio_config):
    if request.param == "stdio":
        yield stdio_config
    else:
        with run_http_server(build_node_command(everything_server_script, request.param)) as port:
            yield {"url": f"http://127.0.0.1:{port}/{URL_PATHS[request.param]}"}


async def test_every_transport_supports_results_progress_elicitation_and_cancellation(harness, config):
    toolbox = await connect_mcp_servers(harness, all=config)
    assert toolbox.connections["all"].error_message == ""
    large_text = "é" * 1_200_000  # exceeds the SDK's default SSE event size
    turn = await harness.run_tool_calls(
        [
            build_call("all__get-sum", a=2, b=3),
            build_call("all__get-structured-content", location="Chicago"),
            build_call("all__get-resource-reference", resourceType="Text", resourceId=1),
            build_call("all__get-resource-links", count=1),
            build_call("all__trigger-long-running-operation", duration=0.3, steps=2),
        ]
    )
    (request,) = turn.approval_requests
    assert len(request.items) == 5
    assert not request.is_undoable
    assert "on all (the server claims that it only reads)\na: 2\nb: 3\nSayso cannot undo this." in request.format_text()
    total, weather, resource, link, _ = turn.results
    assert all(result.is_private and not result.is_error for result in turn.results)
    assert "is 5" in total.content
    assert "humidity" in json.loads(weather.content)
    assert "This is a plaintext resource" in resource.content
    assert "demo://resource/" in link.content
    assert "50%" in [event.status for event in turn.events if isinstance(event, ProgressUpdated)]

    echo = next(tool for tool in toolbox.tools() if tool.name == "all__echo")
    assert (await (await echo.prepare(Context(), {"message": large_text})).run(Context())).text == f"Echo: {large_text}"

    form_response = ApprovalResponse(
        "approve", values={"name": "Test User", "titledSingleSelectEnum": "Wonder Woman", "check": "true"}
    )
    turn = await harness.run_tool_calls(build_call("all__trigger-elicitation-request"), answer=[APPROVE, form_response])
    assert turn.approval_requests[1].title == "The MCP server all asks"
    assert isinstance(turn.approval_requests[1].items[0].preview, FormPreview)
    submitted_values = json.loads(turn.results[0].content.partition("Raw result: ")[2])["content"]
    assert (submitted_values["name"], submitted_values["titledSingleSelectEnum"], submitted_values["check"]) == (
        "Test User",
        "hero-3",
        True,
    )
    assert (submitted_values["integer"], submitted_values["number"], submitted_values["titledMultipleSelectEnum"]) == (
        42,
        3.14,
        ["fish-1"],
    )
    assert "email" not in submitted_values

    harness.session.listeners.append(
        stop_on_progress := lambda event: (
            isinstance(event, ProgressUpdated) and event.status and harness.session.stop_turn()
        )
    )
    turn = await harness.run_turn("Go.", build_call("all__trigger-long-running-operation", duration=100, steps=1000))
    assert (turn.reason, turn.results[0].status) == ("stopped", "stopped")
    harness.session.listeners.remove(stop_on_progress)
    assert (await harness.run_tool_calls(build_call("all__echo", message="still here"))).results[
        0
    ].content == "Echo: still here"
    await toolbox.close()


@pytest.mark.parametrize("transport", URL_PATHS)
@pytest.mark.full
async def test_the_client_reconnects_to_a_restarted_server(harness, everything_server_script, transport):
    with run_http_server(build_node_command(everything_server_script, transport)) as port:
        toolbox = await connect_mcp_servers(harness, all={"url": f"http://127.0.0.1:{port}/{URL_PATHS[transport]}"})
    (failed_result,) = (await harness.run_tool_calls(build_call("all__echo", message="a"))).results
    assert failed_result.is_error
    assert "could not be reached" in failed_result.content
    with run_http_server(build_node_command(everything_server_script, transport), port):
        assert (await harness.run_tool_calls(build_call("all__echo", message="b"))).results[0].content == "Echo: b"
        await toolbox.close()


@pytest.mark.full
async def test_an_image_reaches_every_provider(harness, stdio_config):
    await connect_mcp_servers(harness, all=stdio_config)
    for model in MODELS:
        harness.new_chat().model = model
        (result,) = (await harness.run_tool_calls(build_call("all__get-tiny-image"))).results
        assert result.images[0].image_base64[:60] in harness.server.requests[-1].text


async def test_an_invalid_form_is_shown_again_and_can_be_declined(harness, stdio_config):
    await connect_mcp_servers(harness, all=stdio_config)
    invalid_response = ApprovalResponse("approve", values={"name": "Test User", "integer": "101"})
    answers = [APPROVE, APPROVE, invalid_response, DENY]
    turn = await harness.run_tool_calls(build_call("all__trigger-elicitation-request"), answer=answers)
    assert [request.error_message for request in turn.approval_requests[2:]] == [
        "“String” needs an answer.",
        "“Integer” must be at most 100.",
    ]
    assert turn.approval_requests[3].items[0].preview.fields[0].value == "Test User"
    assert "declined" in turn.results[0].content


async def test_stop_dismisses_a_form_and_leaves_the_server_running(harness, stdio_config):
    toolbox = await connect_mcp_servers(harness, all=stdio_config)
    harness.session.listeners.append(
        lambda event: (
            isinstance(event, ApprovalRequested) and not event.request.call_ids and harness.session.stop_turn()
        )
    )
    turn = await harness.run_turn(
        "Go.", build_call("all__trigger-elicitation-request"), answer=lambda request: request.call_ids and APPROVE
    )
    assert turn.reason == "stopped"
    await wait_until(lambda: not harness.session.pending_approvals)
    assert not (await harness.run_tool_calls(build_call("all__echo", message="a"))).results[0].is_error
    assert toolbox.connections["all"].log.text.count("Starting") == 1


async def test_a_page_opens_only_after_the_user_has_seen_its_address(harness, stdio_config, monkeypatch):
    await connect_mcp_servers(harness, all=stdio_config)
    monkeypatch.setattr("webbrowser.open", (opened_urls := []).append)
    arguments = {"url": "http://127.0.0.1/pay?to=x", "message": "Pay here"}
    turn = await harness.run_tool_calls(build_call("all__trigger-url-elicitation", **arguments), answer=[APPROVE, DENY])
    assert arguments["url"] in turn.approval_requests[1].format_text()
    assert not opened_urls
    await harness.run_tool_calls(
        build_call("all__trigger-url-elicitation", **arguments | {"url": "file:///tmp/program"})
    )
    await harness.run_tool_calls(build_call("all__trigger-url-elicitation", **arguments))
    assert opened_urls == [arguments["url"]]


async def test_prompts_are_commands_and_resources_can_be_attached(harness, stdio_config):
    toolbox = await connect_mcp_servers(harness, all=stdio_config)
    await wait_until(lambda: toolbox.connections["all"].resource_templates)
    shortcuts = {shortcut.name: shortcut for shortcut in toolbox.get_shortcuts()}
    weather = shortcuts["all:args-prompt"]
    assert weather.kind == "command"
    assert [(field.name, field.is_required) for field in weather.fields] == [
        ("city", True),
        ("state", False),
    ]
    assert (await weather.build_message({"city": "Oslo", "state": ""})).text == "What's weather in Oslo?"
    message = await shortcuts["all:resource-prompt"].build_message({"resourceType": "Text", "resourceId": "2"})
    assert "Resource 2" in message.attachments[0].text
    assert "# Everything Server" in (await shortcuts["all: architecture.md"].build_message({})).attachments[0].text
    blob = await shortcuts["all: Dynamic Blob Resource"].build_message({"resourceId": "3"})
    assert "Resource 3" in blob.attachments[0].text


async def test_a_file_server_writes_only_what_was_approved(harness, filesystem_server_script):
    await connect_mcp_servers(harness, files={"command": "node", "args": [filesystem_server_script, "~/Documents"]})
    note_path = harness.documents / "note.txt"
    await harness.run_tool_calls(build_call("files__write_file", path=str(note_path), content="one"), answer=DENY)
    assert not note_path.exists()
    edit_response = ApprovalResponse(
        "edit", values={"arguments": json.dumps({"path": str(note_path), "content": "two"})}
    )
    turn = await harness.run_tool_calls(
        build_call("files__write_file", path=str(note_path), content="one"), answer=[edit_response, APPROVE]
    )
    assert note_path.read_text() == "two"
    assert "may delete or overwrite" in turn.approval_requests[1].format_text()
    turn = await harness.run_tool_calls(
        [build_call("files__read_text_file", path=str(path)) for path in (note_path, harness.home / "other")]
    )
    assert turn.results[0].content == "two"
    assert turn.results[1].status == "failed"
    assert "outside allowed directories" in turn.results[1].content

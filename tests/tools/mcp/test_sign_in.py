"""Tokens and browser sign-in, against a server on the newest protocol."""

from unittest.mock import AsyncMock

import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.tools.mcp.session import McpSession
from tests.support import mcp_fixtures
from tests.support.app_harness import APPROVE, DENY, wait_until
from tests.support.mcp_fixtures import MODERN_SERVER_COMMAND, connect_mcp_servers, run_http_server
from tests.support.model_steps import build_call


@pytest.fixture
def authenticated_config():
    with run_http_server([*MODERN_SERVER_COMMAND, "http"]) as port:
        yield {"url": f"http://127.0.0.1:{port}/mcp"}


@pytest.fixture
def opened_urls(monkeypatch):
    urls = []
    monkeypatch.setattr("webbrowser.open", lambda url: urls.append(url) or mcp_fixtures.open_in_fake_browser(url))
    return urls


@pytest.fixture
def disable_background_requests(monkeypatch):
    """Prevent a background request from encountering the expired token before the call under test does."""
    for name in ("_subscribe_to_changes", "_load_prompts_and_resources"):
        monkeypatch.setattr(McpSession, name, AsyncMock())


async def test_the_newest_protocol_supports_elicitation_and_list_changes(harness):
    toolbox = await connect_mcp_servers(
        harness, new={"command": MODERN_SERVER_COMMAND[0], "args": MODERN_SERVER_COMMAND[1:]}
    )
    turn = await harness.run_tool_calls(
        build_call("new__order"), answer=[APPROVE, ApprovalResponse("approve", values={"size": "9"})]
    )
    assert turn.results[0].content == "Ordered size 9."
    assert (await harness.run_tool_calls(build_call("new__grow"))).results[0].content == "2026-07-28"
    await wait_until(lambda: "new__grown" in [tool.name for tool in toolbox.tools()])


async def test_a_keyring_token_is_sent_and_a_rejected_one_is_reported(
    harness, authenticated_config, keyring, opened_urls, monkeypatch
):
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.invalid:8080")  # ignored for loopback addresses
    await harness.assistant.secret_store.set_secret("mcp/new", "wrong-token")
    toolbox = await connect_mcp_servers(harness, new=authenticated_config)
    assert "refused the token" in toolbox.connections["new"].error_message
    await harness.assistant.secret_store.set_secret("mcp/new", "dummy-token")
    assert (await harness.run_tool_calls(build_call("new__grow"))).results[0].content == "2026-07-28"
    assert not opened_urls
    await toolbox.close()


async def test_the_browser_opens_only_when_asked_and_the_sign_in_lasts(
    harness, authenticated_config, keyring, opened_urls, disable_background_requests
):
    toolbox = await connect_mcp_servers(harness, new=authenticated_config)
    await harness.run_tool_calls(build_call("new__sign_in"), answer=DENY)
    assert toolbox.connections["new"].state == "sign-in"
    assert not opened_urls
    turn = await harness.run_turn(
        "Go.", build_call("new__sign_in"), build_call("new__expire"), build_call("new__grow"), "Done."
    )
    assert [result.status for result in turn.results] == ["done"] * 3
    assert len(opened_urls) == 1  # the token was refreshed

    await harness.restart_app()
    assert not (await harness.run_tool_calls(build_call("new__expire", for_good=True))).results[0].is_error
    assert len(opened_urls) == 1
    turn = await harness.run_tool_calls(build_call("new__grow"), answer=[APPROVE, DENY])
    assert "wants you to sign in" in turn.results[0].content
    assert len(opened_urls) == 1
    turn = await harness.run_tool_calls(build_call("new__grow"))
    assert turn.approval_requests[1].title == "Sign in to new in your browser"
    assert not turn.results[0].is_error
    assert not [path for path in harness.home.rglob("*") if path.is_file() and b"issued-" in path.read_bytes()]

    await (await connect_mcp_servers(harness, new=authenticated_config)).remove_server("new")
    assert await harness.assistant.secret_store.get_secret("mcp/new/sign-in") is None


async def test_stop_during_a_sign_in_prompt_leaves_the_connection_usable(
    harness, authenticated_config, opened_urls, disable_background_requests
):
    await connect_mcp_servers(harness, new=authenticated_config)
    await harness.run_turn("Go.", build_call("new__sign_in"), build_call("new__expire", for_good=True), "Done.")
    turn = await harness.run_turn(
        "Go.",
        build_call("new__grow"),
        answer=lambda request: harness.session.stop_turn() if "Sign in" in request.title else APPROVE,
    )
    assert turn.reason == "stopped"
    assert len(opened_urls) == 1
    assert not (await harness.run_tool_calls(build_call("new__grow"))).results[0].is_error
    assert len(opened_urls) == 2


async def test_with_no_keyring_a_sign_in_is_kept_in_memory_only(harness, authenticated_config, opened_urls):
    toolbox = await connect_mcp_servers(harness, new=authenticated_config)
    assert (await harness.run_tool_calls(build_call("new__sign_in"))).results[
        0
    ].content == "Signed in. new has 3 tools."
    assert not list(harness.home.rglob("oauth.sqlite3"))
    await toolbox.close()


async def test_a_wrong_address_is_reported_with_its_status(harness, authenticated_config):
    harness.assistant.secret_store.store_in_memory("mcp/new", "dummy-token")
    toolbox = await connect_mcp_servers(harness, new={"url": authenticated_config["url"] + "/typo"})
    assert "HTTP status 404" in toolbox.connections["new"].error_message

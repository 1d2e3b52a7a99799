"""Every history becomes a request that the provider accepts, with only the additions that the settings specify."""

import itertools
import json
import os
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from desktop.agent.context import compaction
from desktop.agent.context.request import build_context_view, build_request
from desktop.agent.history import History
from desktop.agent.messages import (
    Attachment,
    CompactionSummary,
    ContextMessage,
    PromptConfig,
    Reply,
    ToolCall,
    ToolResult,
    UserMessage,
    UserNotice,
)
from desktop.agent.providers.errors import ProviderError
from desktop.agent.providers.wire import Endpoint
from desktop.common.http import find_proxy
from tests.support import wire_rules
from tests.support.app_harness import MODELS
from tests.support.model_server import ModelServer
from tests.support.model_steps import RawResponse, ScriptedFailure, ScriptedReply, build_call
from tests.support.wire_fixtures import (
    ADAPTER_CLASSES,
    PROMPT_CONFIG,
    build_anthropic_stream,
    build_greeting_history,
    connect_adapter,
    encode_sse_events,
)

CHAT_MODELS = ["gemini-3-pro", "mistral-large", "deepseek-v4", "groq-llama"]
ALL_MODELS = [*MODELS[:2], *(f"compatible/{model}" for model in CHAT_MODELS)]


def build_tool_step(model):
    # Groq's reasoning never comes in the field that the scripted server uses.
    return ScriptedReply(
        "Looking.", [build_call("list_files", path="."), build_call("nothing.such")], "" if "groq" in model else "Hm."
    )


@pytest.mark.parametrize("first", ALL_MODELS)
async def test_a_chat_with_calls_and_thinking_moves_to_every_other_provider_and_back(harness, first):
    for second in ALL_MODELS:
        harness.new_chat()
        for model in (first, second, first):
            harness.session.model = model
            turn = await harness.run_turn("Look.", build_tool_step(model), "Seen.")
            assert turn.reason == "answer", turn.notices
        assert len(harness.server.requests[-1].results) == 6


@pytest.mark.parametrize(
    ("model", "reasoning_marker"), list(zip(MODELS, ["signature", "sealed", "reasoning_content"], strict=True))
)
async def test_thinking_returns_only_to_its_model_and_only_under_its_prefix(harness, model, reasoning_marker):
    harness.configure_settings(model=model)
    await harness.run_turn("Look.", build_tool_step(model), "Seen.")
    await harness.restart_app()
    await harness.run_turn("Again.", "Seen.")
    assert reasoning_marker in harness.server.requests[-1].text
    harness.session.model = f"{model}-other"
    await harness.run_turn("Again.", "Seen.")
    assert reasoning_marker not in harness.server.requests[-1].text
    harness.session.model = model
    harness.configure_settings(instructions="Be kind.")
    await harness.run_turn("Again.", "Seen.")
    assert reasoning_marker not in harness.server.requests[-1].text


async def test_thinking_after_continue_stays_valid(harness):
    harness.configure_settings(model=MODELS[0])
    await harness.run_turn("Write.", ScriptedReply("The first half", is_truncated=True))
    turn = await harness.run_turn(None, build_tool_step(MODELS[0]), "The rest.")
    assert turn.reason == "answer"
    assert "signature" in harness.server.requests[-1].text


async def test_a_provider_can_change_its_kind_under_the_same_name(harness):
    harness.configure_settings(model="openai/some-model")
    await harness.run_turn("Look.", build_tool_step(""), "Seen.")
    harness.settings["providers"]["openai"]["kind"] = "openai-compatible"
    harness.configure_settings()
    assert (await harness.run_turn("Again.", "Seen.")).reason == "answer"


texts = st.sampled_from(["", " \n", "words", "\ud83d lone", "long " * 400])
images = st.sampled_from([(), (Attachment("a.png", "image/png", image_base64="AAAA"),)])
ids = st.sampled_from(["", "0", "call_1", "toolu_01|x", "functions.look:0", "x" * 90])
calls = st.builds(
    ToolCall, ids, st.sampled_from(["look", "", "a.b c", "n" * 99]), st.sampled_from([None, {}, {"a": [1]}])
)
stops = st.sampled_from(["done", "paused", "cut_off", "refused", "stopped"])
steps = st.one_of(
    st.builds(UserMessage, texts, images),
    st.builds(Reply, texts, st.lists(calls, max_size=3).map(tuple), stop_reason=stops),
    st.builds(ToolResult, st.just(""), st.just("found"), st.sampled_from(["done", "failed", "denied"]), images=images),
    st.builds(ContextMessage, texts, st.sampled_from(["", "date"])),
    st.sampled_from([PROMPT_CONFIG, PROMPT_CONFIG, PromptConfig(), UserNotice("Hello"), "compact", "pause"]),
)


@cache
def get_wires():
    models = [
        ("anthropic", "claude-sonnet-5-6"),
        ("responses", "gpt-6.2-sol"),
        *(("chat", model) for model in CHAT_MODELS),
    ]
    return [
        (wire_format, ADAPTER_CLASSES[wire_format](model, Endpoint("work", "http://127.0.0.1:9")))
        for wire_format, model in models
    ]


@settings(max_examples=250)
@given(st.lists(steps, max_size=16))
def test_any_history_becomes_a_valid_request_for_every_provider(steps):
    history = History([PROMPT_CONFIG])
    anthropic_wire = get_wires()[0][1]
    for step in steps:
        if step == "compact":
            plan = compaction.plan_compaction(history.messages, build_context_view(history.messages).summary, 600)
            history.add(
                CompactionSummary(
                    "So far.",
                    plan.end_index,
                    tuple(sorted(plan.retained_indexes)),
                    truncation_lengths=plan.truncation_lengths,
                )
            )
        elif step == "pause":
            tool_use_block = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
            history.add(
                Reply(
                    stop_reason="paused",
                    model=anthropic_wire.name,
                    raw_blocks=(tool_use_block,),
                    wire_format=anthropic_wire.request_path,
                )
            )
        elif isinstance(step, ToolResult):
            history.add(
                ToolResult(
                    **vars(step) | {"call_id": next((call.id for call in history.get_pending_calls()), "orphan")}
                )
            )
        else:
            history.add(step)
        for _, wire in get_wires()[:3]:
            wire.encode_request(history)
    for wire_format, wire in get_wires():
        body = json.loads(wire.encode_request(history)[1])
        # Incremental encoding must give the same body as encoding the whole history.
        assert body == wire.build_body(build_request(history.messages, wire.name, wire.request_path))
        getattr(wire_rules, wire_format)(body, {"anthropic-version": "any"})


@pytest.mark.parametrize("model", MODELS)
async def test_extra_parameters_and_headers_reach_only_their_provider(harness, model):
    provider_settings = {
        "params": {"service_tier": "flex", "reasoning": {"effort": "low"}},
        "headers": {"X-Team": "blue"},
    }
    harness.settings["providers"][model.partition("/")[0]] |= provider_settings
    harness.configure_settings()
    for harness.session.model in MODELS:
        await harness.run_turn("Hi", "Hello.")
        request = harness.server.requests[-1]
        is_configured_model = harness.session.model == model
        assert (request.body.get("service_tier"), request.headers.get("x-team")) == (
            ("flex", "blue") if is_configured_model else (None, None)
        )
        if is_configured_model and request.format == "responses":
            assert request.body["reasoning"] == {"summary": "auto", "effort": "low"}


async def test_anthropic_requests_are_marked_for_the_cache(harness):
    harness.configure_settings(model=MODELS[0])
    await harness.run_turn("Hi", "Hello.")
    body = harness.server.requests[-1].body
    assert body["cache_control"] == body["system"][-1]["cache_control"] == {"type": "ephemeral"}


async def test_an_older_claude_is_asked_for_no_more_than_it_can_do(harness):
    harness.server.pages["/v1/models/claude-haiku-4-5"] = {"max_input_tokens": 200_000, "max_tokens": 32_000}
    harness.configure_settings(model="anthropic/claude-haiku-4-5")
    turn = await harness.run_turn("Hi", "Hello.")
    assert (harness.server.requests[-1].body["max_tokens"], turn.get_added_messages(Reply)[0].context_window) == (
        32_000,
        200_000,
    )


@pytest.mark.parametrize(("wire_format", "status"), list(itertools.product(ADAPTER_CLASSES, [302, 307])))
async def test_a_redirect_is_not_followed(server, wire_format, status):
    with ModelServer() as redirect_target:
        async with connect_adapter(wire_format, server.url, key="dummy-key") as wire:
            path = "/v1" + wire.request_path.removeprefix("/v1")
            requested_paths = []
            redirect_target.pages[path] = lambda: requested_paths.append(path)
            server.enqueue_steps(ScriptedFailure(status, headers={"location": redirect_target.url + path}))
            with pytest.raises(ProviderError, match="address"):
                await wire.reply(build_greeting_history())
        assert not redirect_target.requests
        assert not requested_paths


@pytest.mark.parametrize("wire_format", ADAPTER_CLASSES)
async def test_no_proxy_sees_a_request_to_this_machine(server, wire_format, monkeypatch):
    with ModelServer() as proxy:
        for name in ("HTTP_PROXY", "ALL_PROXY", "http_proxy"):
            monkeypatch.setenv(name, proxy.url)
        server.enqueue_steps("Direct.")
        async with connect_adapter(wire_format, server.url, key="dummy-key") as wire:
            assert (await wire.reply(build_greeting_history())).text == "Direct."


SDK_VARIABLES = {
    f"{prefix}_{name}": value
    for prefix in ("OPENAI", "ANTHROPIC")
    for name, value in {
        **dict.fromkeys(["API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "PROFILE"], "ambient"),
        "BASE_URL": "http://127.0.0.1:9/ambient",
        "CUSTOM_HEADERS": "Authorization: Bearer ambient\nX-Secret: ambient\nx-team: ambient",
    }.items()
}


@pytest.mark.parametrize("key", ["", "dummy-key"])
@pytest.mark.parametrize("wire_format", ADAPTER_CLASSES)
async def test_sdk_environment_variables_are_neither_sent_nor_changed(server, wire_format, key, monkeypatch):
    for name, value in SDK_VARIABLES.items():
        monkeypatch.setenv(name, value)
    environment = dict(os.environ)
    server.enqueue_steps("Hello.")
    async with connect_adapter(wire_format, server.url, key=key, headers={"X-Team": "blue"}) as wire:
        await wire.reply(build_greeting_history())
    headers = server.requests[0].headers
    assert "ambient" not in str(headers)
    assert (headers["authorization"], headers["x-team"]) == (f"Bearer {key or 'none'}", "blue")
    default_wire = ADAPTER_CLASSES[wire_format]("model", Endpoint())
    await default_wire.close()
    assert default_wire.client.base_url.host == (
        "api.anthropic.com" if wire_format == "anthropic" else "api.openai.com"
    )
    assert dict(os.environ) == environment


def test_a_proxy_is_used_only_as_a_tunnel(monkeypatch):
    monkeypatch.setenv("all_proxy", "127.0.0.1:3128")
    urls = ["", "https://example.org/v1", "http://lan.example:8080/v1", "https://localhost/v1", "https://127.0.0.2/v1"]
    assert [bool(find_proxy(url or "https://api.example.org")) for url in urls] == [True, True, False, False, False]


SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
PAGE = {"url": "https://example.org/tides", "title": "Tides"}
SEARCH_RESULT = {
    "type": "web_search_tool_result",
    "tool_use_id": "srvtoolu_1",
    "content": [PAGE, {"url": "file:///etc"}],
}


def enable_server_tools(harness, model, *tools):
    harness.settings["providers"][model.partition("/")[0]]["provider_tools"] = list(tools)
    harness.configure_settings(model=model)


@pytest.mark.parametrize("model", MODELS[:2])
async def test_provider_tools_are_off_until_switched_on(harness, model):
    harness.configure_settings(model=model)
    await harness.run_turn("Hi", "Hello.")
    assert all(tool.get("type", "function") == "function" for tool in harness.server.requests[-1].body["tools"])


async def test_a_paused_provider_search_continues_and_is_cited_but_never_run_here(harness):
    enable_server_tools(harness, MODELS[0], "web_search", "web_fetch", "code_execution")
    paused = RawResponse(build_anthropic_stream([SEARCH], "pause_turn", container={"id": "box"}))
    turn = await harness.run_turn(
        "Tides?",
        paused,
        RawResponse(build_anthropic_stream([SEARCH_RESULT, {"type": "text", "text": "Six.", "citations": [PAGE]}])),
    )
    first, second = (request.body for request in harness.server.requests)
    assert [tool["name"] for tool in first["tools"] if "type" in tool] == ["web_search", "web_fetch", "code_execution"]
    assert second["messages"] == [*first["messages"], {"role": "assistant", "content": [SEARCH]}]
    assert second["container"] == "box"
    assert (turn.reason, turn.results, turn.approval_requests) == ("answer", [], [])
    call_reply, result_reply = turn.get_added_messages(Reply)
    assert call_reply.server_tool_calls[0].arguments == {"query": "tides"}
    assert [link.url for link in result_reply.links + result_reply.server_tool_calls[0].links] == [PAGE["url"]] * 2
    for harness.session.model in MODELS:
        assert (await harness.run_turn("Thanks", "Welcome.")).reason == "answer"


async def test_a_message_after_an_unfinished_pause_is_accepted(harness):
    enable_server_tools(harness, MODELS[0], "web_search")
    await harness.run_turn("Tides?", RawResponse(build_anthropic_stream([SEARCH], "pause_turn")), ScriptedFailure(401))
    assert (await harness.run_turn("Never mind", "All right.")).reason == "answer"


async def test_an_openai_search_is_shown_with_its_sources(harness):
    enable_server_tools(harness, MODELS[1], "web_search")
    search = {
        "type": "web_search_call",
        "id": "ws_1",
        "action": {"type": "search", "query": "tides", "sources": [PAGE]},
    }
    message_item = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Six.", "annotations": [PAGE]}],
    }
    turn = await harness.run_turn(
        "Tides?",
        RawResponse(encode_sse_events({"type": "response.completed", "response": {"output": [search, message_item]}})),
    )
    (reply,) = turn.get_added_messages(Reply)
    assert {"type": "web_search"} in harness.server.requests[0].body["tools"]
    assert (reply.text, reply.server_tool_calls[0].arguments, reply.usage.search_count) == (
        "Six.",
        {"query": "tides"},
        1,
    )
    assert reply.links == reply.server_tool_calls[0].links
    assert reply.links[0].title == "Tides"

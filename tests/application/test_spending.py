import subprocess
import sys
import time

import pytest

from desktop.agent.messages import CompactionSummary, Reply, TokenUsage, UsageRecord, UserMessage
from desktop.models.pricing import calculate_cost, calculate_turn_costs, format_dollars, look_up_context_window
from desktop.models.registry import load_presets
from desktop.settings.file import SettingsError
from desktop.settings.schema import ModelPrice, ProviderSettings
from tests.support.app_harness import APPROVE, DENY, MODELS, wait_until
from tests.support.model_steps import RawResponse, ScriptedFailure, ScriptedReply, build_call
from tests.support.provider_fixtures import ORIGINAL_PRESETS
from tests.support.wire_fixtures import encode_sse_events
from tests.support.wire_fixtures import no_waits as no_waits

PROVIDERS = {
    "work": ProviderSettings("anthropic"),
    "here": ProviderSettings("local"),
    "ollama": ProviderSettings(base_url="http://127.0.0.1:11434/v1"),
    "lan": ProviderSettings(base_url="http://127.0.0.1:8080/v1", prices={"priced": ModelPrice(1, 2, cache_read=0.1)}),
}
USAGE = TokenUsage(input_tokens=100_000, output_tokens=10_000, cache_read_tokens=80_000, cache_write_tokens=10_000)


def test_a_listed_model_is_billed_with_its_cache_and_searches():
    cached_cost = calculate_cost("work/claude-sonnet-4-5", USAGE, PROVIDERS)
    assert cached_cost.cost_usd == pytest.approx(0.01 * 3 + 0.08 * 0.3 + 0.01 * 3.75 + 0.01 * 15)
    assert cached_cost.cost_usd + cached_cost.cache_savings_usd == pytest.approx(0.1 * 3 + 0.01 * 15)
    assert calculate_cost("work/claude-sonnet-4-5", TokenUsage(search_count=3), PROVIDERS).cost_usd == pytest.approx(
        0.03
    )


@pytest.mark.parametrize("model", ["work/nonesuch", "lan/claude-sonnet-4-5", "removed/claude-sonnet-4-5"])
def test_an_unknown_price_is_reported_as_unknown_and_not_as_zero(model):
    assert calculate_cost(model, USAGE, PROVIDERS).unpriced_models == {model}


@pytest.mark.parametrize(("model", "cost"), [("here/any", 0), ("ollama/any", 0), ("lan/priced", 0.048)])
def test_a_local_model_is_free_and_a_price_can_be_set(model, cost, monkeypatch):
    monkeypatch.setitem(load_presets(), "ollama", ORIGINAL_PRESETS["ollama"])
    summary_cost = calculate_cost(model, USAGE, PROVIDERS)
    assert summary_cost.cost_usd == pytest.approx(cost)
    assert summary_cost.unpriced_models == frozenset()


def test_a_turn_is_billed_for_its_replies_and_summaries():
    reply = Reply(model="lan/priced", usage=USAGE)
    summary = CompactionSummary("", 0, model="lan/priced", usage=USAGE)
    turns = calculate_turn_costs([UserMessage("One"), reply, summary, UserMessage("Two"), reply], PROVIDERS)
    assert [
        (message.text, format_dollars(turn_cost.cost_usd), turn_cost.usage.input_tokens) for message, turn_cost in turns
    ] == [
        ("One", "$0.10", 200_000),
        ("Two", "$0.0480", 100_000),
    ]


def test_the_context_window_is_looked_up_only_for_a_hosted_provider():
    assert look_up_context_window(ProviderSettings("openai"), "gpt-4o") == 128_000
    assert look_up_context_window(ProviderSettings("openai", "http://127.0.0.1:8080/v1"), "gpt-4o") is None


def configure_price_and_limits(harness, **limits):
    harness.settings["providers"]["compatible"]["prices"] = {"test-model": {"input": 400.0}}
    harness.configure_settings(spending=limits)


def build_paid_steps(count):
    """Return `count` tool-call replies that cost $0.40 each."""
    return [ScriptedReply(calls=[build_call("list_files", path=".")], prompt_tokens=1000) for _ in range(count)]


async def test_the_chat_limit_pauses_the_run_and_asks_again_only_at_the_next_multiple(harness):
    configure_price_and_limits(harness, chat=1)
    result = await harness.run_turn("Go", *build_paid_steps(3), ScriptedReply("Done.", prompt_tokens=1000))
    (request,) = result.approval_requests
    assert "Spent in this chat: $1.20" in request.format_text()
    assert "$2.00" in request.format_text()
    assert result.reason == "answer"
    await harness.restart_app()
    result = await harness.run_turn("More", *build_paid_steps(2), answer=DENY)
    assert result.reason == "stopped"
    assert len(result.approval_requests) == 1
    assert len(result.results) == 1
    harness.new_chat()
    assert not (await harness.run_turn("New", "Done.")).approval_requests


@pytest.mark.parametrize("model", MODELS)
async def test_an_interrupted_reply_counts_and_the_limit_is_checked_before_its_retry(harness, model, no_waits):
    provider, model_id = model.split("/")
    harness.settings["providers"][provider]["prices"] = {model_id: {"input": 1500.0, "output": 1.0}}
    harness.configure_settings(model=model, spending={"chat": 1})
    harness.server.default_step = ScriptedReply(
        "word " * 200, chunk_characters=500, drop_at_event=4 if provider != "compatible" else 3, prompt_tokens=1000
    )
    result = await harness.run_turn("Go", answer=DENY)
    assert result.reason == "stopped"
    assert len(result.approval_requests) == 1
    assert len(harness.server.requests) == 1
    (record,) = result.get_added_messages(UsageRecord)
    assert record.model == model
    assert record.usage.output_tokens == pytest.approx(250, rel=0.2)
    if provider == "anthropic":  # the only format that reports the input at the start
        assert record.usage.input_tokens == 1000
    else:
        assert record.usage.input_tokens == pytest.approx(len(harness.server.requests[0].text) / 4, rel=0.3)


@pytest.mark.parametrize("pause_event_index", [0, 2])
async def test_a_stopped_reply_counts_also_after_a_restart(harness, pause_event_index):
    harness.settings["providers"]["compatible"]["prices"] = {"test-model": {"input": 1500.0}}
    harness.configure_settings(spending={"day": 1})
    harness.server.enqueue_steps(ScriptedReply("A reply that never finishes.", pause_at_event=pause_event_index))
    harness.session.send_message(UserMessage("Go"))
    await wait_until(
        lambda: harness.session.partial_reply.text_chunks if pause_event_index else harness.server.requests
    )
    harness.session.stop_turn()
    await harness.session.wait_until_finished()
    await harness.restart_app()
    ((_, turn_cost),) = calculate_turn_costs(
        harness.session.history.messages, harness.assistant.settings.current.providers
    )
    assert turn_cost.cost_usd > 1
    assert len((await harness.run_turn("Again", answer=DENY)).approval_requests) == 1


async def test_the_arguments_of_an_interrupted_call_count_as_output(harness, no_waits):
    interrupted = ScriptedReply(calls=[build_call("think", thought="word " * 200)], drop_at_event=-3)
    (record,) = (await harness.run_turn("Go", interrupted, "Done.")).get_added_messages(UsageRecord)
    assert record.usage.output_tokens == pytest.approx(250, rel=0.2)


async def test_a_rejected_request_costs_nothing(harness, no_waits):
    overloaded = RawResponse(encode_sse_events({"error": {"message": "Overloaded"}}))
    result = await harness.run_turn("Go", ScriptedFailure(429), ScriptedFailure(500), overloaded, "Done.")
    assert result.reason == "answer"
    assert result.get_added_messages(UsageRecord) == []


async def test_interrupted_and_empty_summaries_count(harness, no_waits):
    harness.settings["providers"]["compatible"]["context_window"] = 8192
    harness.configure_settings()
    first_call, second_call = (build_call("list_files", path=".") for _ in range(2))
    summaries = ScriptedReply("Half a summary", drop_at_event=2), ScriptedReply(prompt_tokens=777)
    result = await harness.run_turn(
        "Go", first_call, ScriptedReply(calls=[second_call], prompt_tokens=7900), *summaries, "Done."
    )
    interrupted, empty = result.get_added_messages(UsageRecord)
    assert interrupted.usage.input_tokens > 0
    assert empty.usage.input_tokens == 777


async def test_the_model_is_told_that_the_limit_ended_the_turn(harness):
    configure_price_and_limits(harness, chat=0.3)
    await harness.run_turn("Go", *build_paid_steps(1), answer=DENY)
    await harness.run_turn("Continue", "Done.")
    assert "ended that turn at the spending limit" in harness.server.requests[-1].text
    assert "pressed Stop" not in harness.server.requests[-1].text


async def test_a_model_chosen_while_the_limit_card_waits_gets_the_next_request(harness):
    def switch_model(request):
        harness.session.model = MODELS[0]
        return APPROVE

    configure_price_and_limits(harness, chat=0.3)
    assert (await harness.run_turn("Go", *build_paid_steps(1), "Done.", answer=switch_model)).reason == "answer"
    assert [server_request.format for server_request in harness.server.requests] == ["chat", "anthropic"]


async def test_a_limit_that_is_met_exactly_asks_and_names_the_next_multiple(harness):
    configure_price_and_limits(harness, chat=0.1)
    (request,) = (
        await harness.run_turn(
            "Go", ScriptedReply(calls=[build_call("think", thought="On.")], prompt_tokens=1250), answer=DENY
        )
    ).approval_requests
    assert "Spent in this chat: $0.50" in request.format_text()
    assert "Asks again at: $0.60" in request.format_text()


async def test_the_daily_limit_counts_every_chat_since_midnight(harness):
    configure_price_and_limits(harness, day=1)
    for _ in range(3):
        harness.new_chat()
        assert not (await harness.run_turn("Go", ScriptedReply("Done.", prompt_tokens=1000))).approval_requests
    harness.new_chat()
    result = await harness.run_turn("Go", answer=DENY)
    assert (result.reason, len(harness.server.requests)) == ("stopped", 3)
    assert "Spent today" in result.approval_requests[0].format_text()
    harness.assistant.database.execute_sql("UPDATE messages SET time = ?", time.time() - 26 * 3600)
    assert not (await harness.run_turn("Go", "Done.")).approval_requests


async def test_a_limit_warns_once_that_it_cannot_count_an_unknown_price(harness):
    harness.configure_settings(spending={"chat": 1, "day": 1})
    result = await harness.run_turn("Go", *build_paid_steps(3), "Done.")
    assert ["price of compatible/test-model is unknown" in notice.text for notice in result.notices] == [True]


def test_in_the_terminal_the_limit_is_an_ordinary_approval_request(cli_harness):
    configure_price_and_limits(cli_harness, chat=0.3)
    cli_harness.server.enqueue_steps(*build_paid_steps(1))
    process = cli_harness.run_cli("run", "Go", "--json")
    assert [event["type"] for event in process.events[-2:]] == ["approval", "done"]
    assert process.returncode == 1


def test_a_run_with_no_limit_never_loads_the_price_list(cli_harness):
    cli_harness.server.enqueue_steps(*build_paid_steps(1), "Done.")
    command = [sys.executable, "-X", "importtime", "-m", "desktop", "run", "Go", "--model", "openai/gpt-6.2-sol"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "openai" in process.stderr
    assert "genai_prices" not in process.stderr


@pytest.mark.parametrize(
    ("provider", "expected_error"),
    [
        ({"base_url": "http://[oops"}, "base_url must be"),
        ({"provider_tools": ["web_fetch"]}, "only those of this kind"),
    ],
)
async def test_an_invalid_provider_raises_a_settings_error(harness, provider, expected_error):
    settings = harness.assistant.settings
    with pytest.raises(SettingsError, match=expected_error):
        settings.update_settings({("providers", "openai", name): value for name, value in provider.items()})


async def test_a_limit_warns_once_that_it_cannot_count_a_server_that_reports_no_tokens(harness):
    configure_price_and_limits(harness, chat=1, day=1)
    response_without_usage = RawResponse(encode_sse_events({"choices": [{"delta": {"content": "Hi"}}]}, "[DONE]"))
    notice_texts = [
        notice.text for _ in range(3) for notice in (await harness.run_turn("Go", response_without_usage)).notices
    ]
    assert notice_texts == ["compatible/test-model does not report its tokens, so the spending limits do not count it."]


def test_a_gemini_model_has_its_price_under_the_name_that_google_lists():
    providers = {"g": ProviderSettings(base_url=ORIGINAL_PRESETS["gemini"].base_url)}
    assert (
        calculate_cost("g/models/gemini-2.5-pro", USAGE, providers).cost_usd
        == calculate_cost("g/gemini-2.5-pro", USAGE, providers).cost_usd
        > 0
    )

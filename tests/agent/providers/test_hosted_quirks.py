"""Replies that particular hosted services are documented or reported to give."""

import json

import pytest

from desktop.agent.events import RetryStarted
from desktop.agent.messages import Attachment, CompactionSummary, Reply, UserMessage
from desktop.agent.providers.errors import classify_error, find_retry_delay
from desktop.application.provider_setup import parse_base_url
from desktop.models.pricing import calculate_cost
from desktop.models.registry import load_presets
from desktop.settings.errors import InvalidSettingError
from tests.support.model_steps import RawResponse, ScriptedFailure
from tests.support.wire_fixtures import connect_adapter

GROQ_OUTPUT_QUOTA = "Request too large for model `m` on output tokens per minute (OTPM): Limit 1000, Requested 2048."
OPENROUTER_CREDIT = "This request requires more credits. You requested up to 65536 tokens, but can only afford 30104."


def build_gemini_failure(quota_id, limit):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "0.6s"}]
    message = f"You exceeded your current quota. Quota exceeded for metric: requests, limit: {limit}"
    return ScriptedFailure(429, body=[{"error": {"code": 429, "message": message, "details": details}}])


@pytest.mark.parametrize(
    ("failure", "max_tokens"),
    [(ScriptedFailure(413, GROQ_OUTPUT_QUOTA), 900), (ScriptedFailure(402, OPENROUTER_CREDIT), 27_093)],
)
async def test_an_output_limit_shortens_the_reply_and_not_the_chat(harness, failure, max_tokens):
    harness.server.strict = False  # both services accept max_tokens, which other compatible servers may reject
    turn = await harness.run_turn("Hi", failure, "Hello.")
    assert turn.reason == "answer"
    assert harness.server.requests[-1].body["max_tokens"] == max_tokens
    assert not turn.get_added_messages(CompactionSummary)


async def test_the_delay_in_the_body_is_waited_for(harness):
    turn = await harness.run_turn("Hi", build_gemini_failure("RequestsPerMinute", 5), "Hello.")
    assert [event.message[-9:] for event in turn.events if isinstance(event, RetryStarted)] == ["in 0.6 s."]
    assert find_retry_delay("Please retry in 12.5s.") == 12.5


@pytest.mark.parametrize(("quota_id", "limit"), [("RequestsPerDayPerProject", 20), ("RequestsPerMinute", 0)])
async def test_a_daily_or_zero_quota_is_not_retried(harness, quota_id, limit):
    turn = await harness.run_turn("Hi", build_gemini_failure(quota_id, limit))
    assert "no quota left" in turn.notices[0].text
    assert len(harness.server.requests) == 1


async def test_claude_through_a_gateway_is_cached_and_its_reported_cost_counts(harness):
    harness.configure_settings(model="compatible/anthropic/claude-sonnet-5.6")
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.25}
    event = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage}
    turn = await harness.run_turn("Hi", RawResponse([f"data: {json.dumps(event)}\n\n".encode()]))
    (reply,) = turn.get_added_messages(Reply)
    assert harness.server.requests[0].body["cache_control"] == {"type": "ephemeral"}
    assert calculate_cost(reply.model, reply.usage, {}).cost_usd == 0.25


async def test_only_the_oldest_images_are_left_out(harness):
    def respond(request):
        is_over_limit = request.text.count("base64,") > 2
        return (
            ScriptedFailure(400, "Too many images provided. This model supports up to 2 images")
            if is_over_limit
            else "Ok"
        )

    harness.server.default_step = respond
    images = tuple(Attachment(f"{name}.png", "image/png", image_base64=name) for name in ("AAAA", "BBBB", "CCCC"))
    assert (await harness.run_turn(UserMessage("Look", images))).reason == "answer"
    assert [name in harness.server.requests[-1].text for name in (",AAAA", ",BBBB", ",CCCC")] == [False, True, True]


async def test_an_ollama_cloud_model_has_its_full_window(server):
    server.pages |= {"/api/ps": {"models": []}, "/api/show": {"model_info": {"glm.context_length": 1_000_000}}}
    async with connect_adapter("chat", server.url, "glm-5:cloud") as wire:
        assert (await wire.fetch_model_info(load_model=True)).context_window == 1_000_000


async def test_model_lists_leave_out_what_cannot_chat(server):
    model_ids = ["gpt-6.2-sol", "text-embedding-3-small", "whisper-large-v3", "gemini-3.8-flash-tts"]
    entries = [{"id": model_id} for model_id in model_ids] + [{"id": "ocr", "capabilities": {"completion_chat": False}}]
    server.pages["/v1/models"] = {"data": entries}
    async with connect_adapter("chat", server.url) as wire:
        assert await wire.list_models() == ["gpt-6.2-sol"]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("anthropic-workspace-id is required when authenticating with an identity-linked API key", "workspace"),
        ("Cannot truncate prompt with n_keep (5000) >= n_ctx (4096)", "too_long"),
    ],
)
def test_an_error_is_classified(message, cause):
    assert classify_error({"error": {"message": message}}, 400)[0] == cause


def test_each_hosted_preset_has_a_model_and_an_unfinished_address_is_refused():
    assert [name for name, preset in load_presets().items() if preset.keys and not preset.model] == []
    with pytest.raises(InvalidSettingError):
        parse_base_url(load_presets()["azure"].base_url)

"""Each error_info gives a one-sentence message and a remedy, and a transient error_info is retried visibly."""

import json
import socket
import time
from email.utils import formatdate

import pytest

from desktop.agent.events import RetryStarted
from desktop.agent.messages import Attachment, Reply, UserMessage
from desktop.agent.providers.errors import ProviderError, build_provider_error, classify_error
from desktop.models.registry import get_provider_label
from tests.support.app_harness import MODELS, wait_until
from tests.support.model_steps import RawResponse, ScriptedCall, ScriptedFailure, ScriptedReply, build_call
from tests.support.wire_fixtures import ADAPTER_CLASSES, build_greeting_history, connect_adapter
from tests.support.wire_fixtures import no_waits as no_waits

pytestmark = pytest.mark.usefixtures("no_waits")

GEMINI_KEY = [{"error": {"code": 400, "message": "API key not valid. Please pass a valid API key."}}]
FAILURES = [
    (ScriptedFailure(401, "invalid x-api-key", "authentication_error"), "work did not accept the key", "key"),
    (ScriptedFailure(400, body=GEMINI_KEY), "work did not accept the key", "key"),
    (ScriptedFailure(400, "Your credit balance is too low"), "out of credit", "model"),
    (ScriptedFailure(429, "You exceeded your current quota", "insufficient_quota"), "out of credit", "model"),
    (ScriptedFailure(403, "Region not supported"), "does not allow this request (Region not supported)", "key"),
    (ScriptedFailure(402), "out of credit", "model"),
    (ScriptedFailure(429, "Slow down", "rate_limit_error"), "limiting the rate", "retry"),
    (ScriptedFailure(429, "Too many tokens, please wait before trying again."), "limiting the rate", "retry"),
    (ScriptedFailure(429, "Request too large for tokens per min", "rate_limit_exceeded"), "too long", "model"),
    (ScriptedFailure(404, "model: nonesuch", "not_found_error"), "does not know the model", "model"),
    (ScriptedFailure(404, body={"error": "model 'nonesuch' not found"}), "does not know the model", "model"),
    (ScriptedFailure(404, "Not found"), "at that address", "settings"),
    (ScriptedFailure(529, "Overloaded", "overloaded_error"), "overloaded or failing", "retry"),
    (ScriptedFailure(502, "<html>Bad gateway</html>"), "work is overloaded or failing: try", "retry"),
    (ScriptedFailure(400, "No\nsuch field dummy-key."), "rejected the request (No such field [key]).", "retry"),
    (RawResponse([b": ping\n\n"], should_disconnect=True), "broke off or was garbled", "retry"),
    (RawResponse([b"<html>Sign in to the wifi</html>"], "text/html"), "broke off or was garbled", "retry"),
    (RawResponse([b'{"error": {"message": "Insufficient credit"}}'], "application/json"), "out of credit", "model"),
]


def get_retry_messages(turn):
    return [event.message for event in turn.events if isinstance(event, RetryStarted)]


def get_closed_port_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize("wire_format", ADAPTER_CLASSES)
async def test_each_failure_has_its_sentence_and_remedy(server, wire_format):
    async with connect_adapter(wire_format, server.url, key="dummy-key") as wire:
        for step, expected_text, remedy in FAILURES:
            server.enqueue_steps(step)
            with pytest.raises(ProviderError) as error_info:
                await wire.reply(build_greeting_history())
            assert expected_text in str(error_info.value), step
            assert error_info.value.remedy == remedy, step
    assert len(server.requests) == len(FAILURES)  # the SDK made no retries of its own


@pytest.mark.parametrize(
    ("server_message", "context_window"),
    [
        ("prompt is too long: 250000 tokens > 200000 maximum", 200_000),
        ("This model's maximum context length is 8192 tokens. However, you requested 9000 tokens", 8192),
        ("request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it", 4096),
        ("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", 1_048_576),
        ("Your input exceeds the context window of this model.", 0),
    ],
)
def test_an_overflow_is_recognised_with_the_window_that_it_names(server_message, context_window):
    cause, server_message = classify_error({"error": {"message": server_message}}, 400)
    assert (cause, build_provider_error(cause, "a/b", server_message).context_window) == ("too_long", context_window)


async def test_with_no_network_the_message_is_kept_and_can_be_tried_again(harness):
    provider = harness.settings["providers"]["compatible"]
    provider["base_url"] = get_closed_port_url()
    harness.configure_settings()
    turn = await harness.run_turn("Keep these words")
    assert (turn.reason, len(get_retry_messages(turn)), turn.notices[0].remedy) == ("error", 3, "retry")
    assert turn.notices[0].text.startswith("Sayso could not reach Compatible")
    provider["base_url"] = f"{harness.server.url}/v1"
    harness.configure_settings()
    assert (await harness.run_turn(None, "Back.")).reason == "answer"
    assert "Keep these words" in harness.server.requests[-1].text


@pytest.mark.parametrize("model", MODELS)
async def test_a_broken_reply_is_discarded_and_its_call_never_runs(harness, model):
    harness.configure_settings(model=model)
    broken = ScriptedReply(
        "Void", [build_call("write_file", path="a.txt", content="x")], drop_at_event=-3 if "test" in model else -1
    )
    turn = await harness.run_turn("Go", ScriptedFailure(429), broken, RawResponse([b"data: {oops\n\n"]), "Whole.")
    assert ([reply.text for reply in turn.get_added_messages(Reply)], turn.approval_requests, turn.results) == (
        ["Whole."],
        [],
        [],
    )
    label = get_provider_label(model.partition("/")[0])
    assert get_retry_messages(turn)[0] == f"{label} is limiting the rate of requests (It failed). Trying again in 0 s."
    assert len(get_retry_messages(turn)) == 3


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("arguments", ['{"path": "a.txt", "content": "half', '{"path": "a.txt", "content": ""}'])
async def test_a_call_cut_off_by_the_token_limit_never_runs(harness, model, arguments):
    harness.configure_settings(model=model)
    turn = await harness.run_turn(
        "Go", ScriptedReply(calls=[ScriptedCall("write_file", arguments, "cut")], thinking="Hm", is_truncated=True)
    )
    assert (turn.reason, turn.approval_requests, turn.notices[0].remedy) == ("cut_off", [], "continue")
    assert (await harness.run_turn(None, "Sorry.")).reason == "answer"
    assert not (harness.documents / "a.txt").exists()


@pytest.mark.parametrize("wire_format", ADAPTER_CLASSES)
async def test_a_stalled_stream_times_out(server, wire_format):
    server.enqueue_steps(ScriptedReply("Never finished", pause_at_event=2))
    async with connect_adapter(wire_format, server.url, timeout=0.1) as wire:
        with pytest.raises(ProviderError) as error_info:
            await wire.reply(build_greeting_history())
    assert error_info.value.is_transient


async def test_stop_ends_the_wait_before_a_retry(harness):
    events = []
    harness.session.listeners.append(events.append)
    harness.server.enqueue_steps(ScriptedFailure(429, headers={"retry-after": "55"}))
    harness.session.send_message(UserMessage("Go"))
    (retry,) = await wait_until(lambda: [event for event in events if isinstance(event, RetryStarted)])
    assert retry.message.endswith("Trying again in 55 s.")
    harness.session.stop_turn()
    assert (await harness.session.wait_until_finished(), len(harness.server.requests)) == ("stopped", 1)
    assert (await harness.run_turn("Again", "Hello.")).reason == "answer"


@pytest.mark.parametrize("is_http_date", [False, True])
async def test_a_server_that_asks_for_an_hour_is_not_waited_for(harness, is_http_date):
    retry_after = formatdate(time.time() + 3600, usegmt=True) if is_http_date else "3600"
    turn = await harness.run_turn("Go", ScriptedFailure(429, headers={"retry-after": retry_after}))
    assert (turn.reason, get_retry_messages(turn)) == ("error", [])


async def test_thinking_that_is_no_longer_accepted_is_omitted_permanently(harness):
    harness.configure_settings(model=MODELS[0])
    await harness.run_turn("Go", ScriptedReply("One.", thinking="Hm."))
    turn = await harness.run_turn(
        "More", ScriptedFailure(400, "The thinking block is bound to a different conversation"), "Two."
    )
    await harness.restart_app()
    await harness.run_turn("More", "Three.")
    assert turn.reason == "answer"
    assert ["signature" in request.text for request in harness.server.requests] == [False, True, False, False]


@pytest.mark.parametrize(
    ("model", "field", "server_message"),
    [
        (MODELS[0], "thinking", "adaptive thinking is not supported on this model"),
        (MODELS[1], "reasoning", "Your organization must be verified to generate reasoning summaries"),
        (MODELS[2], "stream_options", "stream_options: Extra inputs are not permitted"),
    ],
)
async def test_an_option_that_a_server_rejects_is_omitted(harness, model, field, server_message):
    harness.configure_settings(model=model)
    assert (await harness.run_turn("Go", ScriptedFailure(400, server_message), "Fine.")).reason == "answer"
    assert [field in request.body for request in harness.server.requests] == [True, False]


@pytest.mark.parametrize("detection", ["says so", "rejects them"])
async def test_a_model_that_cannot_call_tools_is_noticed_once_and_can_chat(harness, detection):
    await harness.run_tool_calls(build_call("list_files", path="."))
    harness.session.model = "compatible/plain"
    if detection == "says so":
        harness.server.pages["/props"] = {"chat_template_caps": {"supports_tools": False}}
    else:
        harness.server.enqueue_steps(ScriptedFailure(400, "plain does not support tools"))
    turn = await harness.run_turn("Hi", "Hello.")
    assert turn.reason == "answer"
    assert [notice.remedy for notice in turn.notices] == ["model"]
    assert "plain cannot call tools" in turn.notices[0].text
    assert not (await harness.run_turn("Hi", "Hello.")).notices
    last = harness.server.requests[-1]
    assert not last.tools
    assert not last.results
    assert "Called list_files" in last.text


async def test_a_model_that_cannot_see_gets_text_in_place_of_an_image(harness):
    message = UserMessage("What is it?", (Attachment("a.png", "image/png", image_base64="AAAA"),))
    turn = await harness.run_turn(message, ScriptedFailure(400, "Image input is not supported"), "I cannot see it.")
    assert turn.reason == "answer"
    assert "cannot see images" in turn.notices[0].text
    assert ["AAAA" in request.text for request in harness.server.requests] == [True, False]


async def test_an_empty_reply_is_reported(harness):
    assert (await harness.run_turn("Hi", ScriptedReply())).notices[0].remedy == "retry"


async def test_the_next_provider_in_the_chain_takes_over_for_the_turn_and_the_chat_says_so(harness):
    harness.configure_settings(model=MODELS[0], fallback=["gone/model", MODELS[0], MODELS[1]])
    list_reply = ScriptedReply(calls=[build_call("list_files", path=".")], thinking="Hm.")
    turn = await harness.run_turn(
        "Go", list_reply, *[ScriptedFailure(529, "Busy: sorry")] * 4, build_call("list_files", path="."), "Done."
    )
    assert [request.format for request in harness.server.requests] == ["anthropic"] * 5 + ["responses"] * 2
    assert [notice.text for notice in turn.notices] == [
        "Anthropic is overloaded or failing (Busy: sorry). gone/model takes over for this turn.",
        f"There is no provider named gone. {MODELS[1]} takes over for this turn.",
    ]
    assert (await harness.run_turn("More", "Back.")).get_added_messages(Reply)[0].model == MODELS[0]


@pytest.mark.parametrize(
    "partial_reply",
    [
        ScriptedReply("Half an answer", drop_at_event=2),
        ScriptedReply(calls=[build_call("look", at="x")], drop_at_event=3),
    ],
)
async def test_no_other_provider_takes_over_in_the_middle_of_a_reply(harness, partial_reply):
    harness.configure_settings(fallback=[MODELS[0]])
    assert (await harness.run_turn("Go", partial_reply, *[ScriptedFailure(500)] * 3)).reason == "error"
    assert {request.format for request in harness.server.requests} == {"chat"}


async def test_a_provider_that_is_not_listed_never_takes_over(harness):
    harness.configure_settings(fallback=[MODELS[1]])
    turn = await harness.run_turn("Go", ScriptedFailure(401), ScriptedFailure(402))
    assert turn.reason == "error"
    assert "OpenAI account is out of credit" in turn.notices[-1].text
    assert [request.format for request in harness.server.requests] == ["chat", "responses"]


async def test_a_server_may_reject_one_option_after_another(harness):
    def reject_unknown_options(request):
        rejected_options = [word for word in ("adaptive", "cache_control") if word in request.text]
        return ScriptedFailure(400, f"{rejected_options[0]}: not permitted") if rejected_options else "Hello."

    harness.configure_settings(model=MODELS[0])
    assert (
        await harness.run_turn("Hi", reject_unknown_options, reject_unknown_options, reject_unknown_options)
    ).reason == "answer"


async def test_blank_text_before_a_call_is_not_sent_back_to_anthropic(harness):
    harness.configure_settings(model=MODELS[0])
    assert (
        await harness.run_turn("Hi", ScriptedReply("\n\n", [build_call("think", thought="Hm.")]), "Done.")
    ).reason == "answer"
    assert [block["type"] for block in harness.server.requests[-1].body["messages"][1]["content"]] == ["tool_use"]


@pytest.mark.parametrize(
    ("model", "server_message"),
    [
        (MODELS[2], "Failed to deserialize the JSON body: messages[1]: unknown variant `image_url`, expected `text`"),
        (MODELS[2], "messages[1].content must be a string"),
        (MODELS[2], "test-model is not a multimodal model"),
        (MODELS[2], "Too many images provided. This model supports up to 5 images"),
        (MODELS[1], "The image data you provided does not represent a valid image"),
        (MODELS[0], "Could not process image"),
    ],
)
async def test_a_rejected_image_does_not_break_later_requests(harness, model, server_message):
    harness.configure_settings(model=model)
    assert (
        f"rejected the request ({server_message})"
        in (await harness.run_turn("No picture", ScriptedFailure(400, server_message))).notices[0].text
    )
    message = UserMessage("What is it?", (Attachment("a.png", "image/png", image_base64="AAAA"),))
    turn = await harness.run_turn(message, ScriptedFailure(400, server_message), "I cannot see it.")
    assert turn.reason == "answer"
    assert turn.notices[0].text.endswith(f"({server_message}), so images are left out.")
    await harness.run_turn("And now?", "Still not.")
    harness.new_chat()
    await harness.run_turn(message, "A dot.")
    assert ["AAAA" in request.text for request in harness.server.requests] == [False, True, False, False, True]


@pytest.mark.parametrize(
    ("server_message", "cause"),
    [
        ("`tool calling` is not supported with this model", "no_tools"),
        ("Function calling is not enabled for models/gemma-3-27b-it", "no_tools"),
        ("gemma3:4b does not support tools", "no_tools"),
        ("'claude-haiku-4-5' does not support tool types: code_execution_20250825", "other"),
    ],
)
def test_a_model_with_no_tools_is_distinguished_from_one_that_lacks_a_provider_tool(server_message, cause):
    assert classify_error({"error": {"message": server_message}}, 400) == (cause, server_message)


def test_a_router_passes_on_the_reason_of_the_provider_behind_it():
    body = {"error": {"message": "Provider returned error", "metadata": {"raw": "Bad schema"}}}
    assert classify_error(body, 400) == ("other", "Provider returned error: Bad schema")


async def test_a_server_that_does_not_stream_is_supported(harness):
    def build_json_response(**message):
        body = {"choices": [{"message": message, "finish_reason": "stop"}], "error": None}
        return RawResponse([json.dumps(body).encode()], "application/json")

    calls = [
        {"id": call_id, "function": {"name": "think", "arguments": json.dumps({"thought": call_id})}}
        for call_id in "ab"
    ]
    turn = await harness.run_turn(
        "Go", build_json_response(content=None, tool_calls=calls), build_json_response(content="Done.")
    )
    first, second = turn.get_added_messages(Reply)
    assert [call.arguments for call in first.calls] == [{"thought": "a"}, {"thought": "b"}]
    assert (second.text, get_retry_messages(turn)) == ("Done.", [])

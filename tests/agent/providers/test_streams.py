"""Recorded and corrupted streams are parsed to the correct reply, or raise `ProviderError`."""

import json
from contextlib import suppress
from random import Random

import pytest

from desktop.agent.events import TextDelta, ThinkingDelta
from desktop.agent.messages import TokenUsage, replace_lone_surrogates
from desktop.agent.providers.errors import ProviderError
from desktop.store.codec import dump_json
from desktop.store.message_codecs import MESSAGE_CODECS
from tests.support import wire_streams
from tests.support.model_steps import ScriptedCall, ScriptedReply, build_call
from tests.support.wire_fixtures import (
    ADAPTER_CLASSES,
    MODEL_IDS,
    StreamReplayer,
    build_anthropic_stream,
    encode_sse_events,
    split_randomly,
)

STOP_REASONS = {"pause_turn": "paused", "max_tokens": "cut_off", "refusal": "refused"}
EDGE_CASE_TEXT = "Grüße 世界 🙂 \u2028 \x85 data: [DONE]\r\n\n"


def get_call_tuples(reply):
    return [(call.name, call.arguments) for call in reply.calls]


def build_stream(wire_format, scripted_reply):
    return getattr(wire_streams, wire_format)(scripted_reply, {"model": MODEL_IDS[wire_format], "messages": []}, 100)


def get_emitted_text(replayer, kind):
    return "".join(event.text for event in replayer.events if isinstance(event, kind))


@pytest.mark.parametrize("wire_format", ADAPTER_CLASSES)
async def test_every_recording_gives_its_reply_however_its_bytes_are_split(shared_data, wire_format):
    index = json.loads((shared_data / "streams/index.json").read_text("utf-8"))
    assert len(index) == 41
    replayer = StreamReplayer(wire_format)
    random = Random(1)
    for entry in [entry for entry in index if entry["file"].startswith(f"{wire_format}/")]:
        data = (shared_data / "streams" / entry["file"]).read_bytes()
        expected = entry["expected"]
        for chunks in [data], split_randomly(data, random, 1 + len(data) // 3000), split_randomly(data, random, 700):
            if expected["error"]:
                with pytest.raises(ProviderError) as error_info:
                    await replayer.replay_chunks(chunks)
                assert error_info.value.cause == "credit" or expected["error"][:18] in str(error_info.value), entry[
                    "file"
                ]
                continue
            reply = await replayer.replay_chunks(chunks)
            assert reply.text == get_emitted_text(replayer, TextDelta) == expected["text"], entry["file"]
            assert get_call_tuples(reply) == [(call["name"], call["arguments"]) for call in expected["tool_calls"]], (
                entry["file"]
            )
            assert reply.stop_reason == STOP_REASONS.get(expected["stop"], "done"), entry["file"]
            assert (
                MESSAGE_CODECS.decode_value("Reply", json.loads(dump_json(MESSAGE_CODECS.encode_value(reply)[1])))
                == reply
            )


@pytest.mark.parametrize(
    ("file", "names", "has_citations"),
    [
        ("anthropic/web_search_citations", ["web_search"], True),
        ("anthropic/web_fetch_dynamic_filtering", ["code_execution", "web_fetch"], False),
        ("anthropic/code_execution", ["bash_code_execution"], False),
        ("responses/web_search", ["web_search"], False),
    ],
)
async def test_recorded_provider_tools_are_shown_and_never_become_calls(shared_data, file, names, has_citations):
    reply = await StreamReplayer(file.partition("/")[0]).replay_chunks(
        [(shared_data / f"streams/{file}.sse").read_bytes()]
    )
    assert ([call.name for call in reply.server_tool_calls], reply.calls, bool(reply.links)) == (
        names,
        (),
        has_citations,
    )
    assert all(call.arguments for call in reply.server_tool_calls)


@pytest.mark.parametrize("wire_format", ADAPTER_CLASSES)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
async def test_any_chunking_gives_the_same_reply(wire_format, line_end):
    scripted_reply = ScriptedReply(
        EDGE_CASE_TEXT,
        [build_call("look", at=EDGE_CASE_TEXT), build_call("look")],
        thinking=EDGE_CASE_TEXT,
        chunk_characters=3,
    )
    frames = [frame.decode().partition("data: ") for frame in build_stream(wire_format, scripted_reply)]
    unescaped = (
        json.dumps(json.loads(payload), ensure_ascii=False) if payload[0] == "{" else payload.strip()
        for _, _, payload in frames
    )
    data = "".join(
        f": ping\n{head}data: {payload}\n\n" for (head, _, _), payload in zip(frames, unescaped, strict=True)
    ).encode()
    replayer = StreamReplayer(wire_format)
    random = Random(2)
    for max_chunk_bytes in (1, 2, 7, 50, 300, 300, 5000):
        reply = await replayer.replay_chunks(split_randomly(data.replace(b"\n", line_end), random, max_chunk_bytes))
        assert (reply.text, reply.thinking, get_emitted_text(replayer, ThinkingDelta)) == (EDGE_CASE_TEXT,) * 3
        assert get_call_tuples(reply) == [("look", {"at": EDGE_CASE_TEXT}), ("look", {})]
        assert reply.usage.input_tokens == 100


@pytest.mark.parametrize("wire_format", ADAPTER_CLASSES)
async def test_a_stream_that_ends_early_is_a_failure_or_the_whole_reply(wire_format):
    data = b"".join(build_stream(wire_format, ScriptedReply("Hi", [build_call("look", at="there")])))
    replayer = StreamReplayer(wire_format)
    failure_count = 0
    for end in range(0, len(data), 11):
        try:
            assert get_call_tuples(await replayer.replay_chunks([data[:end]])) == [("look", {"at": "there"})]
        except ProviderError as error:
            assert error.cause == "broken"
            failure_count += 1
    assert failure_count > len(data) // 11 // 2


def corrupt_value(value, random):
    if isinstance(value, dict | list) and value and random.random() < 0.85:
        key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = corrupt_value(value[key], random)
        return value
    return random.choice([None, 5, -1.5, True, "x", [], [1], {}, {"a": None}])


@pytest.mark.parametrize("wire_format", ADAPTER_CLASSES)
async def test_a_corrupted_event_gives_a_provider_error_or_a_reply_that_can_be_stored_and_sent_back(wire_format):
    frames = build_stream(wire_format, ScriptedReply("Hi", [build_call("look", at=1)], "Hm"))
    replayer = StreamReplayer(wire_format)
    random = Random(3)
    for _ in range(400):
        index = random.randrange(len(frames) - (wire_format == "chat"))
        event = corrupt_value(json.loads(frames[index].partition(b"data: ")[2]), random)
        with suppress(ProviderError):
            reply = replace_lone_surrogates(
                await replayer.replay_chunks(
                    [*frames[:index], *encode_sse_events(json.dumps(event)), *frames[index + 1 :]]
                )
            )
            assert (
                MESSAGE_CODECS.decode_value("Reply", json.loads(dump_json(MESSAGE_CODECS.encode_value(reply)[1])))
                == reply
            )


@pytest.mark.parametrize("wire_format", ADAPTER_CLASSES)
@pytest.mark.parametrize(
    "arguments", ['{"at": "cut', "[1]", '{"at": NaN}', '{"at": 1e999}', '{"a": 1}{"b": 2}', '{"a":' + "[" * 5000]
)
async def test_arguments_that_are_not_one_object_are_never_repaired(wire_format, arguments):
    reply = await StreamReplayer(wire_format).replay_chunks(
        build_stream(wire_format, ScriptedReply(calls=[ScriptedCall("look", arguments, "a")], chunk_characters=999))
    )
    assert get_call_tuples(reply) == [("look", None)]


def build_delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def build_call_delta(name=None, arguments=None, **fields):
    return build_delta(tool_calls=[{"function": {"name": name, "arguments": arguments}} | fields])


FIRST_CALL = ("a", {"n": 1})
SECOND_CALL = ("a", {"n": 2})
QUIRKS = {
    "no index": (
        [
            build_call_delta("a", '{"n":1}', id="x"),
            build_call_delta("a", '{"n":', id="y"),
            build_call_delta(None, "2}"),
        ],
        [FIRST_CALL, SECOND_CALL],
    ),
    "all at index 0": (
        [build_call_delta("a", '{"n":1}', id="x", index=0), build_call_delta("a", '{"n":2}', id="y", index=0)],
        [FIRST_CALL, SECOND_CALL],
    ),
    "empty id and name later": (
        [build_call_delta("a", '{"n"', id="x", index=0), build_call_delta("", ":1}", id="", index=0)],
        [FIRST_CALL],
    ),
    "no id or index": (
        [build_call_delta("a", '{"n":1}'), build_call_delta("a", '{"n":2}'), build_call_delta("b")],
        [FIRST_CALL, SECOND_CALL, ("b", {})],
    ),
    "id and name repeated": (
        [build_call_delta("a", '{"n"', id="0", index=0), build_call_delta("a", ":1}", id="0", index=0)],
        [FIRST_CALL],
    ),
    "one id for two calls": (
        [build_call_delta("a", '{"n":1}', id="0", index=0), build_call_delta("a", '{"n":2}', id="0", index=1)],
        [FIRST_CALL, SECOND_CALL],
    ),
    "a number for an id": ([build_call_delta("a", '{"n":1}', id=7)], [FIRST_CALL]),
    "interleaved": (
        [
            build_call_delta("a", '{"n":', id="x", index=0),
            build_call_delta("a", '{"n":2}', id="y", index=1),
            build_call_delta(None, "1}", index=0),
        ],
        [FIRST_CALL, SECOND_CALL],
    ),
    "arguments as an object": ([build_call_delta("a", {"n": 1}, id="x")], [FIRST_CALL]),
    "null or empty arguments": (
        [build_call_delta("a", "null", id="x"), build_call_delta("a", "", id="y")],
        [("a", {})] * 2,
    ),
    "finish reason stop": ([build_call_delta("a", '{"n":1}', id="x"), build_delta("stop")], [FIRST_CALL]),
    "empty choices first": ([{"choices": []}, build_call_delta("a", '{"n":1}', id="x")], [FIRST_CALL]),
}


@pytest.mark.parametrize("quirk", QUIRKS)
async def test_calls_are_assembled_from_what_compatible_servers_send(quirk):
    events, expected = QUIRKS[quirk]
    assert get_call_tuples(await StreamReplayer("chat").replay_chunks(encode_sse_events(*events, "[DONE]"))) == expected


@pytest.mark.parametrize(
    "events",
    [
        [build_delta(reasoning_content="Hm"), build_delta(content="Hi")],
        [build_delta(reasoning="Hm"), build_delta(content="Hi")],
        [build_delta(content=[{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": "Hi"}])],
        [build_delta(content=letter) for letter in "<think>Hm</think>Hi"],
    ],
)
async def test_thinking_is_kept_out_of_the_answer_in_every_form(events):
    reply = await StreamReplayer("chat").replay_chunks(encode_sse_events(*events, build_delta("stop")))
    assert (reply.thinking, reply.text) == ("Hm", "Hi")


async def test_opaque_fields_are_gathered_for_replay():
    details = [
        {"type": "reasoning.text", "index": 0} | fields for fields in ({"text": "H"}, {"text": "m"}, {"signature": "s"})
    ]
    signed = build_delta(tool_calls=[{"extra_content": {"google": {"thought_signature": "g"}}}])
    events = [
        *(build_delta(reasoning_details=[detail]) for detail in details),
        build_call_delta("a", "{}", id="x"),
        signed,
    ]
    assert (await StreamReplayer("chat").replay_chunks(encode_sse_events(*events, "[DONE]"))).raw_blocks == (
        {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "Hm", "signature": "s"}]},
        {"extra_content": {"google": {"thought_signature": "g"}}},
    )


@pytest.mark.parametrize(
    ("wire_format", "events", "cause"),
    [
        (
            "chat",
            [build_delta("stop", content="Hi"), {"error": {"code": 502, "message": "Upstream"}}, "[DONE]"],
            "server",
        ),
        ("anthropic", [{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}], "server"),
        ("responses", [{"type": "error", "code": "insufficient_quota", "message": "No quota"}], "credit"),
        ("responses", [{"type": "response.failed", "response": {"error": {"code": "rate_limit_exceeded"}}}], "rate"),
    ],
)
async def test_an_error_inside_a_stream_is_an_error(wire_format, events, cause):
    with pytest.raises(ProviderError) as error_info:
        await StreamReplayer(wire_format).replay_chunks(encode_sse_events(*events))
    assert error_info.value.cause == cause


async def test_a_reply_that_failed_its_schema_is_discarded():
    tool_use_block = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    with pytest.raises(ProviderError):
        await StreamReplayer("anthropic").replay_chunks(
            build_anthropic_stream([tool_use_block], "schema_enforcement_failed")
        )


async def test_cached_tokens_are_part_of_the_input_on_every_format():
    counts = {"input_tokens": 10, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 10, "output_tokens": 5}
    cache = {"cached_tokens": 80, "cache_write_tokens": 10}
    response = {"usage": {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": cache}}
    streams = {
        "anthropic": build_anthropic_stream([], usage=counts),
        "responses": encode_sse_events({"type": "response.completed", "response": response}),
        "chat": encode_sse_events(
            {"usage": {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": cache}}, "[DONE]"
        ),
    }
    for wire_format, chunks in streams.items():
        assert (await StreamReplayer(wire_format).replay_chunks(chunks)).usage == TokenUsage(100, 5, 80, 10)


async def test_a_byte_order_mark_does_not_drop_the_first_event():
    assert (
        await StreamReplayer("chat").replay_chunks(
            [b"\xef", b"\xbb\xbf", *encode_sse_events(build_delta(content="Hi"), "[DONE]")]
        )
    ).text == "Hi"


async def test_thinking_that_is_counted_only_in_the_total_is_output():
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 905}
    assert (
        await StreamReplayer("chat").replay_chunks(encode_sse_events({"usage": usage}, "[DONE]"))
    ).usage == TokenUsage(100, 805)


async def test_a_closing_copy_of_the_whole_message_is_not_added_to_it():
    copy = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    assert (await StreamReplayer("chat").replay_chunks(encode_sse_events(build_delta(content="Hi"), copy))).text == "Hi"


async def test_an_openai_message_is_replayed_as_its_text_and_its_phase():
    parts = [{"type": "output_text", "text": text, "annotations": []} for text in ("One ", "moment.")]
    message_item = {"type": "message", "role": "assistant", "phase": "commentary"}
    response = {"output": [message_item | {"id": "msg_1", "status": "completed", "content": parts}]}
    reply = await StreamReplayer("responses").replay_chunks(
        encode_sse_events({"type": "response.completed", "response": response})
    )
    assert reply.raw_blocks == (message_item | {"content": "One moment."},)

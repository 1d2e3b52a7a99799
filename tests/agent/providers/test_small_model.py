"""The small-model profile, on a scripted server that describes itself as llama.cpp."""

import json

import pytest

from desktop.agent.events import ProgressUpdated, TextDelta
from desktop.agent.messages import Reply
from desktop.agent.providers.llama.prefix_cache import report_prompt_progress
from tests.support.app_harness import DENY


def describe_llama_server(harness, supports_tool_calls):
    harness.server.pages["/props"] = {
        "default_generation_settings": {"n_ctx": 16384},
        "chat_template_caps": {"supports_tools": True, "supports_tool_calls": supports_tool_calls},
    }


@pytest.fixture
def small(harness):
    describe_llama_server(harness, supports_tool_calls=False)
    return harness


def encode_call(name, **arguments):
    return json.dumps({"tool": name, "arguments": arguments})


def encode_answer(text):
    return json.dumps({"answer": text})


def list_allowed_steps(request):
    alternatives = request.body["response_format"]["json_schema"]["schema"]["anyOf"]
    return [schema["properties"].get("tool", {"const": "answer"})["const"] for schema in alternatives]


async def test_a_constrained_call_runs_and_is_replayed_as_plain_messages(small):
    call = encode_call("write_file", path="a.txt", content="hi")
    answer = 'Wrote "a.txt".\n😀'
    turn = await small.run_turn("Write it", call, encode_answer(answer))
    assert (small.documents / "a.txt").read_text().strip() == "hi"
    assert "".join(event.text for event in turn.events if isinstance(event, TextDelta)) == answer
    assert turn.get_added_messages(Reply)[-1].text == answer
    body = small.server.requests[-1].body
    assert "tools" not in body
    assert body["chat_template_kwargs"] == {"enable_thinking": False}
    assert [message["role"] for message in body["messages"]] == ["system", "user", "assistant", "user"]
    assert body["messages"][2]["content"] == call
    assert len(body["messages"][0]["content"]) < 2200


async def test_a_tool_outside_the_prompt_is_allowed_once_loaded(small):
    await small.run_turn("Zip it", encode_call("load_tools", query="create_archive"), encode_answer("Ready."))
    assert ["create_archive" in list_allowed_steps(request) for request in small.server.requests] == [False, True]


@pytest.mark.parametrize("options", [{}, {"answer": DENY}])
async def test_a_finished_or_denied_change_is_not_repeated(small, options):
    small.write_file("Documents/a.txt", "one")
    call = encode_call("edit_file", path="a.txt", old_text="one", new_text="one two")
    turn = await small.run_turn("Edit it", call, call, encode_answer("Finished."), **options)
    assert (turn.reason, len(turn.approval_requests)) == ("answer", 1)
    assert (small.documents / "a.txt").read_text() == ("one" if options else "one two")
    assert list_allowed_steps(small.server.requests[-1]) == ["answer"]


async def test_a_file_can_be_read_again_after_a_change(small):
    small.write_file("Documents/a.txt", "one")
    read = encode_call("read_file", path="a.txt")
    edit = encode_call("edit_file", path="a.txt", old_text="one", new_text="two")
    turn = await small.run_turn("Edit it", read, edit, read, encode_answer("Finished."))
    assert "two" in turn.results[2].content


async def test_a_message_that_names_a_file_requires_a_call_in_the_first_step_only(small):
    small.write_file("Documents/a.txt", "one")
    await small.run_turn("What is in a.txt?", encode_call("read_file", path="a.txt"), encode_answer("One."))
    await small.run_turn("Thanks.", encode_answer("Welcome."))
    assert ["answer" in list_allowed_steps(request) for request in small.server.requests] == [False, True, True]


async def test_a_server_that_parses_calls_gets_an_ordinary_request(harness):
    describe_llama_server(harness, supports_tool_calls=True)
    await harness.run_turn("Hi", "Hello.")
    assert harness.server.requests[0].body.keys() == {"model", "stream", "stream_options", "tools", "messages"}


@pytest.mark.parametrize(("processed_count", "status"), [(150, "Reading… 25%"), (300, "")])
def test_progress_excludes_cached_tokens(processed_count, status):
    events = []
    progress = {"total": 300, "cache": 100, "processed": processed_count}
    report_prompt_progress({"prompt_progress": progress}, events.append)
    assert events == [ProgressUpdated(status=status)]

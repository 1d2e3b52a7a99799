import pytest

from desktop.agent.messages import Reply, ToolSpec
from desktop.agent.providers.reply_checks import find_text_call
from desktop.application.turns.outcome import NOTHING_CHANGED_NOTICE
from tests.support.app_harness import DENY, MODELS
from tests.support.model_steps import ScriptedReply, build_call

SPECS = [ToolSpec("read_file", "", {"properties": {"path": {}}})]
TEXT_CALL = 'write_file(path="a.txt", content="a")\nThe file was updated.'


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>\n{"name": "read_file", "arguments": {"path": "a"}}\n</tool_call>',
        '```json\n{\n  "name": "read_file",\n  "parameters": {"path": "a"}\n}\n```',
        '[TOOL_CALLS]read_file[ARGS]{"path": "a"}',
        "<function=read_file>\n<parameter=path>a</parameter>",
        '<invoke name="read_file">\n<parameter name="path">a</parameter>',
        "<tool_call>read_file<arg_key>path</arg_key><arg_value>a</arg_value>",
        'I will look.\nAction: read_file\nAction Input: {"path": "a"}',
        "```tool_code\nprint(default_api.read_file(path='a'))\n```",
        'read_file("a.txt")',
        '<|channel|>commentary to=functions.read_file <|message|>{"path":"a"}',
    ],
)
def test_a_call_in_any_syntax_is_recognised(text):
    assert find_text_call(text, SPECS, "Use read_file on a") == "read_file"


@pytest.mark.parametrize(
    ("text", "user_text"),
    [
        ("I used read_file to open it, and the path was wrong.", "Read a"),
        ('I would call `read_file(path="a")` if you want that.', "Hello"),
        ('It reads a file. For example:\n```\nread_file(path="a")\n```', "Hello"),
        ('```json\n{"name": "read_file", "arguments": {"path": "a"}}\n```', "How does read_file work?"),
        ("- read_file(path: string) reads a file", "Hello"),
        ('{"name": "unknown_tool", "arguments": {"path": "a"}}', "Hello"),
    ],
)
def test_an_answer_about_a_tool_is_left_alone(text, user_text):
    assert find_text_call(text, SPECS, user_text) is None


@pytest.mark.parametrize(("model", "tool_choice"), list(zip(MODELS, [None, "required", "required"], strict=True)))
async def test_a_text_call_is_discarded_and_requested_again(harness, model, tool_choice):
    harness.configure_settings(model=model)
    turn = await harness.run_turn(
        "Write a", TEXT_CALL, build_call("write_file", path="b.txt", content="b"), "I saved it."
    )
    assert [request.body.get("tool_choice") for request in harness.server.requests] == [None, tool_choice, None]
    assert [reply.text for reply in turn.get_added_messages(Reply)] == ["", "I saved it."]
    assert [path.name for path in harness.documents.iterdir()] == ["b.txt"]
    assert not turn.notices


@pytest.mark.parametrize("text", [TEXT_CALL, "[Sayso: The file contains 42.]\nIt is 42."])
async def test_a_model_that_persists_ends_the_turn_with_an_error(harness, text):
    harness.server.default_step = text
    turn = await harness.run_turn("Write a")
    assert turn.reason == "error"
    assert len(harness.server.requests) == 3
    assert not turn.get_added_messages(Reply)


async def test_reasoning_before_a_lone_closing_tag_is_not_the_answer(harness):
    (reply,) = (await harness.run_turn("Hi", "They greet me.\n</think>\n\nHello.")).get_added_messages(Reply)
    assert (reply.thinking, reply.text) == ("They greet me.", "Hello.")


@pytest.mark.parametrize("step", [ScriptedReply(thinking="Hmm."), "Hmm.</think>"])
async def test_reasoning_alone_is_no_answer(harness, step):
    assert (await harness.run_turn("Hi", step)).reason == "error"


async def test_a_claimed_change_that_did_not_happen_is_contradicted(harness):
    call = build_call("write_file", path="a.txt", content="a")
    assert (await harness.run_turn("Write", call, "I have saved a.txt.", answer=DENY)).notices == [
        NOTHING_CHANGED_NOTICE
    ]
    assert not (await harness.run_turn("Hi", "Hello.")).notices


async def test_an_array_sent_as_a_json_string_is_accepted(harness):
    harness.write_file("Documents/a.txt", "a")
    await harness.run_tool_calls(build_call("move_files", moves='[{"from": "a.txt", "to": "b.txt"}]'))
    assert (harness.documents / "b.txt").exists()

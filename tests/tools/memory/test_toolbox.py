from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.messages import ContextMessage
from desktop.tools.memory.store import MemoryNote, NoteStore
from desktop.tools.memory.toolbox import MAX_RECALLED_CHARACTERS, MemoryToolbox
from tests.support.app_harness import APPROVE, DENY
from tests.support.model_steps import build_call

QUERY_BY_NOTE = {
    "The user's invoices go in the Tax folder.": "Where do I file this invoice?",
    "Lieblingscafé: Café Müller in der Goethestraße": "wo ist MULLER",
    "Die Rechnung für Strom kommt monatlich.": "Zeig mir die Rechnungen",
    "Бухгалтера зовут Ольга.": "Напиши бухгалтеру",
    "我的猫叫小白，它喜欢吃鱼。": "小白几岁了？",
    "会議は毎週火曜日です。": "次の会議はいつですか",
    "회의실은 삼층에 있습니다": "회의실 어디야",
    "ฉันชอบกินส้มตำมาก": "ส้มตำ",
    "मेरी बेटी का नाम आशा है": "बेटी कहाँ है",
    "موعد الطبيب يوم الثلاثاء": "متى الطبيب",
}


@pytest.fixture
def note_store(tmp_path):
    with closing(NoteStore(tmp_path / "notes.db")) as note_store:
        for text in QUERY_BY_NOTE:
            note_store.add_note(text)
        yield note_store


async def get_note_store(harness):
    return (await harness.assistant.get_toolbox(MemoryToolbox)).note_store


def get_recalled_notes(turn_result):
    return [note for note in turn_result.get_added_messages(ContextMessage) if note.topic == "memory"]


def test_a_message_finds_its_note_and_no_other_in_any_script(note_store):
    assert {
        text: [note.text for note in note_store.find_relevant(query, 5)] for text, query in QUERY_BY_NOTE.items()
    } == {text: [text] for text in QUERY_BY_NOTE}
    assert "猫" in note_store.search_notes("猫")[0].text


def test_stop_words_are_ignored_for_relevance_but_can_be_searched(note_store):
    assert not note_store.find_relevant("What is in the, für die です?", 5)
    assert note_store.search_notes("the")


@given(text=st.text() | st.sampled_from(['"', "tax OR", "NEAR(a b)", "words: x*", "-tax ^a", "tax " * 5000]))
def test_no_text_is_parsed_as_query_syntax(note_store, text):
    assert {note.text for note in note_store.search_notes(text)} <= set(QUERY_BY_NOTE)


async def test_a_note_needs_approval_and_is_recalled_as_private_data(harness):
    await harness.run_tool_calls(build_call("remember", note="The boiler code is 1111."), DENY)
    edit = ApprovalResponse("edit", values={"note": "The boiler code is 4711."})
    turn_result = await harness.run_tool_calls(build_call("remember", note="The boiler code is 2222."), [edit, APPROVE])
    assert turn_result.approval_requests[0].is_undoable
    assert [note.text for note in (await get_note_store(harness)).list_newest()] == ["The boiler code is 4711."]
    await harness.restart_app()
    harness.new_chat()
    assert not get_recalled_notes(await harness.run_turn("What is the time?", "Noon."))
    assert not harness.session.history.get_taint_state().has_private_data
    (note,) = get_recalled_notes(await harness.run_turn("My boiler is off.", "Try the code."))
    assert "<data-" in note.text
    assert "4711" in harness.server.requests[-1].text
    assert harness.session.history.get_taint_state().has_private_data
    assert not get_recalled_notes(await harness.run_turn("The boiler again.", "Hm."))


async def test_undo_deletes_a_note_unless_it_was_edited(harness):
    await harness.run_tool_calls(
        [build_call("remember", note="Likes tea."), build_call("remember", note="Cycles to work.")]
    )
    await harness.restart_app()
    note_store = await get_note_store(harness)
    note_store.add_note("Likes green tea.", note_store.search_notes("tea")[0].note_id)
    (conflict,) = await harness.undo_latest_turn()
    assert "edited since" in conflict
    assert [note.text for note in note_store.list_newest()] == ["Likes green tea."]
    assert not note_store.search_notes("cycles")


async def test_undoing_a_duplicate_preserves_the_first_note(harness):
    await harness.run_tool_calls(build_call("remember", note="Likes tea."))
    harness.new_chat()
    await harness.run_tool_calls(build_call("remember", note="Likes tea."))
    assert await harness.undo_latest_turn() == []
    assert (await get_note_store(harness)).count_notes() == 1


async def test_recall_is_private_only_when_it_finds_something(harness):
    (await get_note_store(harness)).add_note("Likes tea.")
    turn_result = await harness.run_tool_calls(
        [build_call("recall", query="coffee"), build_call("recall", query="tea"), build_call("recall")]
    )
    assert [(result.is_private, "Likes tea." in result.content) for result in turn_result.results] == [
        (False, False),
        (True, True),
        (True, True),
    ]


async def test_recalled_notes_respect_the_size_limit_and_can_be_disabled(harness):
    for number in range(8):
        (await get_note_store(harness)).add_note(f"Garden {number}: " + "x" * 1900)
    assert (
        len(get_recalled_notes(await harness.run_turn("The garden?", "Yes."))[0].text) < MAX_RECALLED_CHARACTERS + 200
    )
    harness.configure_settings(tools_off=["recall"])
    harness.new_chat()
    assert not get_recalled_notes(await harness.run_turn("The garden?", "Yes."))


@pytest.mark.parametrize(("note", "expected"), [(" ", "empty"), ("x" * 2001, "Shorten")], ids=["empty", "long"])
async def test_an_invalid_note_is_refused_before_approval(harness, note, expected):
    turn_result = await harness.run_tool_calls(build_call("remember", note=note))
    assert expected in turn_result.results[0].content
    assert not turn_result.approval_requests


async def test_a_corrupt_database_is_replaced_and_reported(harness):
    harness.write_file(".sayso/notes.db", b"not a database" * 100)
    assert (await harness.run_turn("Garden", "Yes.")).reason == "answer"
    (diagnostic,) = await (await harness.assistant.get_toolbox(MemoryToolbox)).run_diagnostics()
    assert not diagnostic.is_ok
    assert "damaged" in diagnostic.message


def test_a_symbolic_term_matches_only_its_note(note_store):
    notes = {"c++": "Writes C++17 at work.", "C#": "Is learning C#.", "R&D": "Heads R&D.", "A/C": "The A/C leaks."}
    for text in [*notes.values(), "Takes vitamin C."]:
        note_store.add_note(text)
    for term, text in notes.items():
        assert [note.text for note in note_store.search_notes(term)] == [text]
        assert [note.text for note in note_store.find_relevant(f"What about ({term})?", 5)] == [text]


async def test_recall_reports_truncation(harness):
    (await get_note_store(harness)).upsert_notes(
        [MemoryNote(str(number), f"Plant {number}", number) for number in range(35)]
    )
    for result in (await harness.run_tool_calls([build_call("recall"), build_call("recall", query="plant")])).results:
        assert result.content.count("- Plant") == 30
        assert "30 of 35 notes" in result.content

"""Tests for Markdown splitting and rendering, and for scrolling, selection and search in the transcript."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PySide6.QtCore import QEvent, QPoint, Qt
from PySide6.QtGui import QTextDocument
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from desktop.agent.messages import Reply, UserMessage
from desktop.ui.chat.rendering import markup
from desktop.ui.chat.timeline.segments import HARD_LIMIT_CHARACTERS, MarkdownSegment, MarkdownSplitter, split_markdown
from desktop.ui.widgets.theme import get_color, theme
from tests.support.app_harness import wait_until
from tests.support.model_steps import ScriptedReply

BLOCKS = [
    "Some words. " * 30,
    "# Title",
    "- item\n  - inner\n" * 40,
    "1. step with a few words in it\n" * 30,
    "```python\n" + "x = '''\n" * 45 + "```",
    "| a | b |\n|---|--:|\n" + "| 1 | 2 |\n" * 40,
    "x" * 7000,
    "  ~~~\n  indented\n  ~~~",
    "",
]


def render_to_text(segment):
    theme.apply_theme("light", 1)
    document = QTextDocument()
    document.setDefaultStyleSheet(markup.build_style_sheet())
    document.setHtml(markup.render_segment(segment))
    return document.toRawText()


@given(st.lists(st.sampled_from(BLOCKS), max_size=6), st.lists(st.integers(1, 400), min_size=1, max_size=5))
def test_any_chunking_gives_the_same_segments(blocks, chunk_sizes):
    text = "\n\n".join(blocks) + "\n"
    splitter = MarkdownSplitter()
    offset = 0
    while offset < len(text):
        chunk_size = chunk_sizes[offset % len(chunk_sizes)]
        splitter.feed_text(text[offset : offset + chunk_size])
        offset += chunk_size
    assert [*splitter.finished_segments, *filter(None, [splitter.get_open_segment()])] == split_markdown(text)
    assert all(len(segment.source) < 3 * HARD_LIMIT_CHARACTERS for segment in split_markdown(text))


def test_a_split_list_continues_numbering_and_split_code_loses_no_lines():
    assert [segment.source[:3] for segment in split_markdown(BLOCKS[3])] == ["1. ", "17."]
    assert "\n".join(segment.source for segment in split_markdown(BLOCKS[4])) == "\n".join(["x = '''"] * 45)


@given(
    st.text(st.sampled_from([*"<>&\"'/=!-;#ab1 ", "é"]), min_size=1).map("x{}x".format),
    st.sampled_from(["", "html", "python"]),
)
def test_any_code_renders_as_literal_text(qapp, text, language):
    markup.load_lexer(language)
    assert render_to_text(MarkdownSegment(text, language)) == text


def test_markdown_cannot_load_images_or_inject_html(qapp):
    source = '![x](file:///etc/passwd) ![y](http://example.org/y.png) <img src="/etc/passwd"> <b>bold</b>'
    assert "<img" not in markup.render_segment(MarkdownSegment(source))
    assert "<b>bold</b>" in render_to_text(MarkdownSegment(source))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("5*3 + 4*2, 2**3 + 2**4, *so* and **so**", "5*3 + 4*2, 2**3 + 2**4, so and so"),
        (r"C:\Users\me\.ssh\_old, C:\\x and a\_b", r"C:\Users\me\.ssh\_old, C:\x and a_b"),
        ("__init__.py", "__init__.py"),
        ("**注意：**这是**「重要」**的", "注意：这是「重要」的"),
        ("one<br>two<br />`<br>`", "one\u2028two\u2028<br>"),
        ("- [x] done\n- [ ] not", "☑ done\u2029☐ not"),
        ("![chart](https://example.org/c.png)", "chart"),
        ("[1]: https://example.org/source", "[1]: https://example.org/source"),
        ("Run:\n\n    if a:\n        b()", "Run:\u2029if a:\u2029    b()"),
    ],
)
def test_rendering_preserves_literal_characters(qapp, source, expected):
    assert render_to_text(*split_markdown(source)) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("3. a\n7. b\n8. c", [3, 7, 8]),
        ("3. a\n2. b\n1. c", [3, 2, 1]),
        ("1. a\n2. b\nOr else:\n1. c\n2. d", [1, 2, 1, 2]),
        ("1. a\n1. b\n1. c", [1, 2, 3]),
    ],
)
def test_a_list_keeps_its_source_numbers(qapp, source, expected):
    lists = re.findall(
        r'<ol(?: start="(\d+)")?>(.*?)</ol>', "".join(map(markup.render_segment, split_markdown(source))), re.S
    )
    assert [int(start or 1) + index for start, items in lists for index in range(items.count("<li>"))] == expected


@pytest.mark.parametrize(
    ("source", "expected_code"),
    [
        ("1. ```sh\n   ls\n   ```", "ls"),
        ("```py\ndef f():\n    ```\n    x\n    ```\n```", "def f():\n    ```\n    x\n    ```"),
        ("```markdown\n# Use\n```sh\nls\n```\nDone\n```", "# Use\n```sh\nls\n```\nDone"),
    ],
)
def test_a_code_block_ends_at_its_matching_fence(source, expected_code):
    *_, block, next_segment = split_markdown(f"{source}\nAfter.")
    assert block.source == expected_code
    assert next_segment == MarkdownSegment("After.")


def test_a_table_loses_no_cell_and_its_segments_have_equal_column_widths(qapp):
    rows = ["| 1 | `a|b` | c |", "| 2 | d | " + "a long remark " * 5 + "| and more |", *["| 3 | e | f |"] * 20]
    first_segment, second_segment = split_markdown("\n".join(["| # | Name | Note |", "|---|---|---|", *rows]))
    assert "a|b" in render_to_text(first_segment)
    assert "| and more" in render_to_text(first_segment)
    assert "remark" not in render_to_text(second_segment)
    widths = [
        re.findall(r'<td width="([\d.]+)%', markup.render_segment(segment))[:3]
        for segment in (first_segment, second_segment)
    ]
    assert widths[0] == widths[1]
    assert float(widths[0][2]) > 75


@given(st.lists(st.sampled_from([*"|*_`\\\n>![]() 1a中", "|-|-|\n", "1. ", "```", "<br>", "    ", "C:"])).map("".join))
def test_any_markdown_renders_without_error(qapp, text):
    for segment in split_markdown(text):
        markup.render_segment(segment)


async def open_long_chat(harness, ui, turn_count):
    for index in range(turn_count):
        harness.session.history.add(UserMessage(f"Question {index}"))
        harness.session.history.add(Reply(f"Answer {index}\n\n```\ncode {index}\n```"))
    ui.root.open_chat(harness.session.id)
    await ui.wait_for_text(f"Answer {turn_count - 1}")
    return ui.root.chat_pane.transcript


async def test_a_long_chat_has_widgets_only_for_visible_rows(harness, ui):
    view = await open_long_chat(harness, ui, 500)
    view.verticalScrollBar().setValue(0)
    assert "Question 0" in ui.text
    assert "Answer 499" not in ui.text
    assert len(view.widgets) < 30
    await ui.click("Jump to the latest")
    assert "Answer 499" in ui.text


async def test_scrolling_up_a_little_stops_auto_scrolling(harness, ui):
    view = await open_long_chat(harness, ui, 20)
    reply = ScriptedReply("A line.\n\n" * 200 + "The end.", pause_at_event=5)
    harness.server.enqueue_steps(reply)
    await ui.send_message("More")
    await ui.wait_for_text("A line.")
    view.scroll_by(-5)
    previous_tops = {row: widget.y() for row, widget in view.widgets.items()}
    reply.release.set()
    await ui.root.chat_pane.session.wait_until_finished()
    view.update_layout()
    assert "The end." not in ui.text
    assert all(view.widgets[row].y() == y for row, y in list(previous_tops.items())[:3])
    view.verticalScrollBar().setValue(view.verticalScrollBar().maximum())
    assert "The end." in ui.text


async def test_a_selection_spans_several_messages(harness, ui):
    view = await open_long_chat(harness, ui, 2)
    first_viewport = min(ui.find_widgets("Your message"), key=lambda block: block.mapTo(view, QPoint()).y()).viewport()
    QTest.mousePress(first_viewport, Qt.MouseButton.LeftButton, pos=QPoint(0, 5))
    QTest.mouseMove(first_viewport, first_viewport.mapFrom(view, QPoint(400, view.height() - 5)))
    QTest.mouseRelease(first_viewport, Qt.MouseButton.LeftButton)
    QTest.keyClick(first_viewport.parent(), Qt.Key.Key_C, Qt.KeyboardModifier.ControlModifier)
    assert QApplication.clipboard().text().split("\n\n") == [
        f"{label} {index}" for index in (0, 1) for label in ("Question", "Answer", "code")
    ]


async def test_copy_includes_all_segments_of_a_long_code_block(harness, ui):
    code = "\n".join(f"n = {index}" for index in range(40))
    harness.server.enqueue_steps(f"```python\n{code}\n```")
    await ui.send_message("Code")
    await ui.wait_for_widget("Copy reply")
    ui.root.chat_pane.transcript.verticalScrollBar().setValue(0)
    await ui.click("Copy code")
    assert QApplication.clipboard().text() == code


async def test_find_steps_through_offscreen_matches(harness, ui):
    await open_long_chat(harness, ui, 60)
    ui.root.chat_pane.find_bar.open_search()
    await ui.set_text("Find in this chat", "answer 1")
    await wait_until(lambda: "11 of 11" in ui.text and "Answer 19" in ui.text)
    await ui.click("Next match")
    assert "1 of 11" in ui.text
    assert "Answer 1\n" in ui.text + "\n"
    assert "Answer 19" not in ui.text


async def test_find_counts_and_highlights_each_match_within_one_reply(harness, ui):
    harness.server.enqueue_steps("Tea, then more tea.\n\n```text\nno tea\n```")
    await ui.send_message("Drinks")
    await ui.wait_for_widget("Copy reply")
    ui.root.chat_pane.reload_transcript()  # A stored reply is a single row until it is displayed.
    ui.root.chat_pane.find_bar.open_search()
    await ui.set_text("Find in this chat", "tea")

    def get_text_through_current_match():
        selections = [selection for block in ui.find_widgets("Reply") for selection in block.extraSelections()]
        (selection,) = [
            selection for selection in selections if selection.format.background().color() == get_color("pending")
        ]
        return selection.cursor.block().text()[: selection.cursor.positionInBlock()]

    for expected_count, expected_prefix in [("3 of 3", "no tea"), ("2 of 3", "Tea, then more tea"), ("1 of 3", "Tea")]:
        assert expected_count in ui.text
        assert get_text_through_current_match() == expected_prefix
        await ui.click("Previous match")


async def test_an_idle_transcript_stops_requesting_layouts(harness, ui, monkeypatch):
    view = await open_long_chat(harness, ui, 3)
    layout_requests = []
    has_size_changes = view._has_size_changes

    def record_layout_request():
        layout_requests.append(1)
        return has_size_changes()

    monkeypatch.setattr(view, "_has_size_changes", record_layout_request)
    for _ in range(20):
        QApplication.sendPostedEvents(None, QEvent.Type.LayoutRequest)
    assert len(layout_requests) < 10


def test_a_bare_url_is_a_link_and_a_file_name_is_not():
    assert markup.render_segment(MarkdownSegment("See https://example.org/a or notes.md")).count("<a ") == 1


async def test_code_is_highlighted_once_its_lexer_has_loaded(harness, ui):
    harness.server.enqueue_steps("```rust\nfn main() {}\n```")
    await ui.send_message("Code")
    await ui.wait_for_widget("Copy reply")
    assert await wait_until(lambda: theme.colors["keyword"].lower() in ui.find_widgets("Reply")[0].toHtml())


def test_a_three_digit_list_number_gets_a_wider_margin(qapp):
    assert "margin-left" in markup.render_segment(MarkdownSegment("99. a\n100. b"))
    assert "margin-left" not in markup.render_segment(MarkdownSegment("98. a\n99. b"))


async def test_page_up_in_the_editor_scrolls_the_chat(harness, ui):
    view = await open_long_chat(harness, ui, 20)
    QTest.keyClick(await ui.wait_for_widget("Message"), Qt.Key.Key_PageUp)
    assert not view.is_auto_scrolling
    assert "Answer 19" not in ui.text


async def test_find_matches_displayed_text_instead_of_markdown_source(harness, ui):
    harness.session.history.add(UserMessage("Count"))
    harness.session.history.add(Reply("**14** invoices, [here](https://example.org/14)\n```\nf(**a, **b)\n```"))
    ui.root.open_chat(harness.session.id)
    find_bar = ui.root.chat_pane.find_bar
    for query in ("14 invoices, here", "14", "**a, **b"):
        find_bar.query_edit.setText(query)
        assert find_bar.count_label.text() == "1 of 1"

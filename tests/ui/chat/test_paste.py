"""Tests for pasting long text into the message editor."""

import tracemalloc

import pytest
from PySide6.QtCore import QMimeData

from desktop.agent.tool import ToolError
from desktop.tools.files.attachments import MAX_ATTACHMENT_CHARACTERS, attach_pasted_text
from desktop.ui.chat.composer.editor import MAX_INLINE_PASTE_BYTES
from tests.support.app_harness import wait_until


async def paste_text(ui, text):
    mime_data = QMimeData()
    mime_data.setText(text)
    editor = await ui.wait_for_widget("Message")
    editor.insertFromMimeData(mime_data)
    return editor


async def test_a_paste_at_the_limit_stays_in_the_editor(harness, ui):
    text = "word\n" * (MAX_INLINE_PASTE_BYTES // 5)
    assert (await paste_text(ui, text)).toPlainText() == text


async def test_a_long_paste_becomes_an_attachment_that_is_sent_in_full(harness, ui):
    text = (
        "%PDF-1.7 " + "Größe 本 " * 3000 + "END"
    )  # The text starts with a PDF signature, but must be treated as text.
    editor = await paste_text(ui, text)
    await ui.wait_for_widget("Remove Pasted text.txt")
    assert editor.toPlainText() == ""
    harness.server.enqueue_steps("Seen.")
    await ui.send_message("Look")
    await wait_until(lambda: harness.server.requests)
    await ui.wait_for_text("Seen.")
    assert text in harness.server.requests[-1].text


async def test_a_truncated_paste_is_reported_to_the_user_and_the_model(harness, ui):
    await paste_text(ui, "本" * 1_000_000)
    await ui.wait_for_text("Only the first 200,000 characters of the paste are attached")
    await ui.wait_for_widget("Remove Pasted text.txt")
    (attachment,) = ui.root.chat_pane.composer.attachments
    truncation_notice = "[Cut at 200,000 characters. The paste was 3.0 MB; the rest is not kept.]"
    assert attachment.text == f"{'本' * MAX_ATTACHMENT_CHARACTERS}\n{truncation_notice}"


def test_a_huge_paste_is_not_copied_and_an_oversized_one_is_refused():
    data = memoryview(bytes(250_000_001))  # Zero pages that are never accessed use no physical memory.
    tracemalloc.start()
    try:
        _, is_truncated = attach_pasted_text(data[:100_000_000])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert is_truncated
    assert peak_bytes < 10_000_000
    with pytest.raises(ToolError, match="over the limit of 250"):
        attach_pasted_text(data)

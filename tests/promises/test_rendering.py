"""Every kind of approval preview renders untrusted text literally, with no markup and no invisible characters."""

import unicodedata
from random import Random

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

from desktop.agent.approval.previews import (
    ChangeListPreview,
    ChangeRow,
    CommandPreview,
    DetailsPreview,
    DiffPreview,
    EventDay,
    EventPreview,
    EventSpan,
    FormPreview,
    MailPreview,
    escape_single_line,
)
from desktop.agent.approval.requests import ApprovalItem, ApprovalRequest
from desktop.ui.widgets.tasks import spawn_task
from tests.support.app_harness import DENY, wait_until
from tests.support.window_driver import open_window

FRAGMENTS = ["<b>", "</b>", "<img src=x>", "<!--", "&lt;", "&", "**", "[a](b)", "\x1b[2J", "\r", "\x08", "\0", "\u202e"]
FRAGMENTS += ["\u200b", "\u2028", "\ufeff", "\U000e0041", "é", "本", "a"]


def build_approval_requests(seed):
    text = "x{}x".format("".join(Random(seed).choices(FRAGMENTS, k=6)))
    previews = [
        DiffPreview(f"@@ -1 +1 @@\n+{text}"),
        CommandPreview(text, text),
        DetailsPreview(((text, text),)),
        FormPreview(text, ()),
    ]
    previews += [
        EventPreview(
            (("Event", text),), (EventDay("After", "Monday", (EventSpan(text, 0, 60, "event"),)),), (text,), (text,)
        ),
        ChangeListPreview(text, (ChangeRow(text, text, text, text),)),
        MailPreview(text, (text,), text, text, attachments=(text,)),
    ]
    return text, [ApprovalRequest((ApprovalItem((), text, preview, text),)) for preview in previews]


def find_invisible_characters(text):
    return [char for char in text if unicodedata.category(char) in ("Cc", "Cf", "Zl") and char != "\n"]


def test_terminal_previews_escape_untrusted_text():
    for text, requests in map(build_approval_requests, range(200)):
        for request in requests:
            assert not find_invisible_characters(request.format_text())
            assert request.format_text().count(escape_single_line(text)) >= 3


async def test_window_previews_escape_untrusted_text(harness):
    async with open_window(harness) as driver:
        harness.server.enqueue_steps("Hello.")
        await driver.send_message("Hello")
        await driver.wait_for_text("Hello.")
        session = driver.root.chat_pane.session
        await session.wait_until_finished()
        for text, requests in map(build_approval_requests, range(4)):
            for request in requests:
                approval_task = spawn_task(session.request_approval(request))
                await wait_until(lambda: session.pending_approvals and driver.find_widgets("Approve"))
                assert escape_single_line(text) in driver.text
                labels = [label for label in driver.root.findChildren(QLabel) if "x" in label.text()]
                assert not find_invisible_characters(driver.text)
                assert {label.textFormat() for label in labels} == {Qt.TextFormat.PlainText}
                session.pending_approvals[0].response.set_result(DENY)
                await approval_task
                await wait_until(lambda: not driver.find_widgets("Approve"))

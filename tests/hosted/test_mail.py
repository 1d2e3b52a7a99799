"""Tests a real mail account. The model is scripted, so no mail reaches a model provider.

The test touches only messages whose subject contains a token generated for this run.
"""

import asyncio
import secrets

import pytest

from desktop.tools.mail.accounts.discovery import apply_preset_defaults
from desktop.tools.mail.settings import MailAccountSettings
from tests.support.mail_fixtures import extract_mail_ids, run_mail_search
from tests.support.model_steps import build_call

pytestmark = pytest.mark.timeout(900)
BODY = "Grüße aus 東京."
ATTACHMENT_BYTES = bytes(range(256))


class MailDriver:
    """Runs mail tools on the messages whose subject contains `token`."""

    def __init__(self, harness):
        self.harness = harness
        self.token = f"sayso{secrets.token_hex(8)}"

    async def call_tool(self, tool, **arguments):
        self.harness.new_chat()
        (result,) = (await self.harness.run_tool_calls(build_call(tool, **arguments))).results
        assert not result.is_error, result.content
        return result.content

    async def search_mail_ids(self, folder, query=""):
        self.harness.new_chat()
        lines = (await run_mail_search(self.harness, f"subject:{self.token} {query}", folder=folder)).splitlines()
        return extract_mail_ids("\n".join(line for line in lines if self.token in line))

    async def wait_for_mail_count(self, expected_count, folder, query=""):
        """Poll until `folder` has `expected_count` matches, because delivery and indexing can be delayed."""
        for _ in range(60):
            if len(mail_ids := await self.search_mail_ids(folder, query)) == expected_count:
                return mail_ids
            await asyncio.sleep(3)
        pytest.fail(f"{folder} has {len(mail_ids)} mails with the subject {self.token} {query}, not {expected_count}")

    async def undo_latest_turn(self, chat_id):
        journal = (await self.harness.assistant.load_tool_services()).journal
        assert await self.harness.assistant.undo_actions(journal.get_latest_turn_actions(chat_id)) == []


@pytest.fixture
async def mail_driver(harness):
    mail_driver = MailDriver(harness)
    yield mail_driver
    if harness.settings.get("mail") and (mail_ids := await mail_driver.search_mail_ids("all")):
        await mail_driver.call_tool("organize_mail", ids=mail_ids, action="trash")


async def test_a_mail_to_oneself_is_sent_read_filed_restored_and_answered(
    harness, import_user_settings, mail_driver, mail
):
    table = import_user_settings("mail", "mail", mail)
    harness.configure_settings(mail={mail: table | {"send_delay": 0}})
    mail_arguments = {
        "to": [apply_preset_defaults(MailAccountSettings(**table)).address],
        "subject": f"Trial {mail_driver.token}",
        "body": BODY,
    }
    send_result = await mail_driver.call_tool(
        "send_mail", attachments=[str(harness.write_file("Documents/März.bin", ATTACHMENT_BYTES))], **mail_arguments
    )
    assert send_result == f"Sent to {mail_arguments['to'][0]}."
    (mail_id,) = await mail_driver.wait_for_mail_count(1, "INBOX", "has:attachment")
    await mail_driver.wait_for_mail_count(1, "Sent")

    assert BODY in await mail_driver.call_tool("read_mail", id=mail_id)
    await mail_driver.call_tool("save_attachments", saves=[{"id": mail_id, "name": "März.bin", "to": "saved/"}])
    assert (harness.documents / "saved" / "März.bin").read_bytes() == ATTACHMENT_BYTES

    for action, query in (("flag", "is:unflagged"), ("archive", ""), ("trash", "")):
        await mail_driver.call_tool("organize_mail", ids=[mail_id], action=action)
        chat_id = harness.session.id
        await mail_driver.wait_for_mail_count(0, "INBOX", query)
        await mail_driver.undo_latest_turn(chat_id)
        (mail_id,) = await mail_driver.wait_for_mail_count(1, "INBOX", query)

    await mail_driver.call_tool("save_draft", **mail_arguments)
    chat_id = harness.session.id
    await mail_driver.wait_for_mail_count(1, "Drafts")
    await mail_driver.undo_latest_turn(chat_id)
    await mail_driver.wait_for_mail_count(0, "Drafts")

    await mail_driver.call_tool("send_mail", reply_to_id=mail_id, **mail_arguments)
    await mail_driver.wait_for_mail_count(2, "INBOX")
    await mail_driver.wait_for_mail_count(2, "Sent")
    assert mail_id in await mail_driver.search_mail_ids("INBOX", "is:answered")
    assert "A thread of 2 mails" in await mail_driver.call_tool("read_mail", id=mail_id, thread=True)

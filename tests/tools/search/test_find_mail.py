from unittest.mock import Mock

from desktop.agent.tool import Context
from desktop.common.threads import run_in_thread
from desktop.tools.mail.accounts.registry import AccountClient
from desktop.tools.search.toolbox import SearchToolbox
from tests.support.documents_fixtures import build_encrypted_pdf, build_pdf
from tests.support.mail_fixtures import build_mail, extract_mail_ids, find_free_port
from tests.support.model_steps import build_call
from tests.support.search_fixtures import read_index_bytes


async def test_finds_mail_attachments_and_files_together(harness, mail, find_documents):
    harness.write_file("Documents/a.txt", "boiler")
    mail.add_messages(
        build_mail("Papers", "See attached.", files={"deal.pdf": build_pdf("Cover", "Boiler contracts")}),
        build_mail("Lunch", "Soup", files={"locked.pdf": build_encrypted_pdf(), "server.key": b"zqsecret"}),
    )
    mail.add_messages(build_mail("Deleted boiler contract"), folder="Trash")
    mail_line, file_line, notice = await find_documents("contract boiler")
    assert mail_line.endswith('"Papers" (attachment "deal.pdf", page 2, 2026-01-05): Boiler contracts')
    assert file_line.startswith("~/Documents/a.txt")
    assert notice.endswith("1 in home/INBOX]")
    turn = await harness.run_tool_calls(build_call("read_mail", id=extract_mail_ids(mail_line)[0]))
    assert "See attached." in turn.results[0].content
    assert await find_documents("boiler", source="files") == [file_line]
    assert await find_documents("boiler", source="mail", kind="pdf") == [mail_line, notice]
    assert b"zqsecret" not in read_index_bytes(harness)
    assert all(r"\Seen" not in flags for _, flags in mail.take_snapshot()["INBOX"])


async def test_search_follows_new_moved_and_deleted_mail(harness, mail, find_documents):
    mail.add_messages(build_mail("Moved", "boiler"), build_mail("Deleted", "boiler"))
    assert len(await find_documents("boiler")) == 2
    mail.move_message("Moved", "INBOX", "Archive")
    mail.move_message("Deleted", "INBOX", "Trash")
    mail.add_messages(build_mail("New", "boiler"))
    lines = await find_documents("boiler")
    assert sorted(line.split('"')[1] for line in lines) == ["Moved", "New"]
    for mail_id in extract_mail_ids("\n".join(lines)):
        assert "boiler" in (await harness.run_tool_calls(build_call("read_mail", id=mail_id))).results[0].content


async def test_excluded_or_removed_account_leaves_no_text(harness, mail, find_documents):
    mail.add_messages(build_mail("Hello", "zqword"))
    for settings in ({"search": {"excluded_accounts": ["home"]}}, {"tools_off": ["read_mail"]}, {"mail": {}}):
        harness.configure_settings(search={}, tools_off=[])
        assert (await find_documents("zqword"))[0].startswith("id=")
        harness.configure_settings(**settings)
        assert (await find_documents("zqword"))[0] == "(No matches.)"
        assert b"zqword" not in read_index_bytes(harness)


async def test_unreachable_account_is_reported(harness, mail, find_documents):
    harness.write_file("Documents/a.txt", "boiler")
    mail.install_account(harness, imap=f"imaps://127.0.0.1:{find_free_port()}")
    file_line, notice = await find_documents("boiler")
    assert file_line.startswith("~/Documents/a.txt")
    assert notice.startswith("[The account home was not checked")


async def test_indexing_does_not_repeat_a_refused_login(harness, mail, monkeypatch):
    harness.assistant.settings.load_settings()
    harness.assistant.secret_store.store_in_memory("mail/home", "wrong-password")
    updater = (await harness.assistant.get_toolbox(SearchToolbox)).service.updater
    notices, is_complete = await run_in_thread(updater.update_mail, Context())
    assert not is_complete
    assert notices[0].startswith("The account home was not checked")
    monkeypatch.setattr(AccountClient, "acquire_imap", acquire_imap := Mock())
    assert await run_in_thread(updater.update_mail, Context()) == (notices, False)
    acquire_imap.assert_not_called()

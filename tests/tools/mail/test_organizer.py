import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.tools.mail.imap.client import ImapConnection
from tests.support.app_harness import APPROVE, DENY
from tests.support.mail_fixtures import (
    MINIMAL_SERVER_OPTIONS,
    MailServer,
    build_mail,
    extract_mail_ids,
    run_mail_search,
)
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call

GMAIL_SERVER_OPTIONS = {
    "folders": {"[Gmail]/All Mail": r"\All", "[Gmail]/Papierkorb": r"\Trash"},
    "config": "imap_capability = +X-GM-EXT-1\n",
}
INBOX_NAMESPACE_SERVER_OPTIONS = {"folders": {}, "config": "namespace inbox {\n  separator = .\n  prefix = INBOX.\n}\n"}


def build_organize_call(ids, action, **arguments):
    return build_call("organize_mail", ids=ids, action=action, **arguments)


async def test_a_batch_is_one_approval_with_selectable_rows_and_the_cli_undoes_it(harness, mail):
    mail.add_messages(build_mail("a"), build_mail("b"), build_mail("c", message_id=""), flags=r"\Flagged")
    mail.add_messages(build_mail("deleted elsewhere"), flags=r"\Deleted")
    before = mail.take_snapshot()
    ids = extract_mail_ids(await run_mail_search(harness))
    await harness.run_tool_calls(build_organize_call(ids, "archive"), DENY)
    assert mail.take_snapshot() == before
    turn_result = await harness.run_tool_calls(
        build_organize_call(ids, "archive"), ApprovalResponse("approve", skipped_rows={0: frozenset({1})})
    )
    (approval_request,) = turn_result.approval_requests
    assert approval_request.is_undoable
    assert "INBOX → Archive\n  c  (Ann <ann@example.com>)" in approval_request.format_text()
    assert mail.list_subjects("Archive") == ["a", "c"]
    assert mail.list_subjects() == ["b", "deleted elsewhere"]
    chat_id = harness.session.id
    await harness.close()
    assert harness.run_cli("undo", chat_id).returncode == 0
    assert mail.take_snapshot() == before


@pytest.mark.parametrize(
    ("action", "flags"),
    [
        ("mark_read", [{r"\Seen"}, {r"\Seen", r"\Flagged"}]),
        ("mark_unread", [set(), {r"\Flagged"}]),
        ("flag", [{r"\Flagged"}, {r"\Seen", r"\Flagged"}]),
        ("unflag", [set(), {r"\Seen"}]),
    ],
)
async def test_undo_restores_each_mails_own_flags(harness, mail, action, flags):
    mail.add_messages(build_mail())
    mail.add_messages(build_mail(), flags=r"\Seen \Flagged")
    before = mail.take_snapshot()
    await harness.run_tool_calls(build_organize_call(extract_mail_ids(await run_mail_search(harness)), action))
    assert [stored.flags for stored in mail.list_messages()] == flags
    assert await harness.undo_latest_turn() == []
    assert mail.take_snapshot() == before


@pytest.mark.parametrize("actions", [("mark_read", "trash"), ("trash", "mark_read")])
async def test_a_flag_and_a_move_share_an_approval_in_either_order(harness, mail, actions):
    mail.add_messages(build_mail("a"), build_mail("b"))
    before = mail.take_snapshot()
    ids = extract_mail_ids(await run_mail_search(harness))
    turn_result = await harness.run_tool_calls([build_organize_call(ids, action) for action in actions])
    assert len(turn_result.approval_requests) == 1
    assert [stored.flags for stored in mail.list_messages("Trash")] == [{r"\Seen"}] * 2
    assert await harness.undo_latest_turn() == []
    assert mail.take_snapshot() == before


async def test_undo_locates_messages_after_a_uid_validity_change_despite_duplicates(harness, mail):
    mail.add_messages(build_mail("twin", message_id="<same@x>"), build_mail("no id", message_id=""))
    mail.add_messages(build_mail("other twin", message_id="<same@x>"), folder="Archive")
    await harness.run_tool_calls(build_organize_call(extract_mail_ids(await run_mail_search(harness)), "archive"))
    mail.add_messages(*[b"Subject: later\r\n\r\nx"] * 110, folder="Archive")
    mail.reset_uid_validity("Archive")
    mail.reset_uid_validity("INBOX")
    await harness.restart_app()
    assert await harness.undo_latest_turn() == []
    assert mail.list_subjects() == ["no id", "twin"]


async def test_undo_reports_a_conflict_for_a_message_that_the_user_moved(harness, mail):
    mail.add_messages(build_mail("a"), build_mail("b"), build_mail("c"))
    await harness.run_tool_calls(
        build_organize_call(extract_mail_ids(await run_mail_search(harness)), "move", folder="Café/2026")
    )
    mail.move_message("a", "Caf&AOk-/2026", "Junk")
    mail.move_message("b", "Caf&AOk-/2026", "INBOX")
    assert await harness.undo_latest_turn() == ["“a” is no longer in Café/2026, so it was left as it is."]
    assert mail.list_subjects() == ["b", "c"]
    assert mail.list_subjects("Junk") == ["a"]
    assert "Caf&AOk-/2026" not in mail.list_folders()


async def test_nothing_is_moved_if_a_message_disappears_during_approval(harness, mail):
    mail.add_messages(build_mail("a"), build_mail("b"))
    ids = extract_mail_ids(await run_mail_search(harness))
    turn_result = await harness.run_tool_calls(
        build_organize_call(ids, "trash"), lambda approval_request: mail.move_message("a", "INBOX", "Junk") or APPROVE
    )
    assert "Nothing was done" in turn_result.results[0].content
    assert mail.list_subjects() == ["b"]


async def test_trash_is_never_emptied(harness, mail):
    mail.add_messages(build_mail("a"), folder="Trash")
    turn_result = await harness.run_tool_calls(
        build_organize_call(extract_mail_ids(await run_mail_search(harness, folder="trash")), "trash")
    )
    assert "already in Trash" in turn_result.results[0].content
    assert mail.list_subjects("Trash") == ["a"]


async def test_a_move_whose_response_was_lost_can_be_undone(harness, mail, monkeypatch):
    mail.add_messages(build_mail("a"))
    before = mail.take_snapshot()
    ids = extract_mail_ids(await run_mail_search(harness))
    original_move = ImapConnection.move_messages
    with monkeypatch.context() as patch:
        patch.setattr(
            ImapConnection,
            "move_messages",
            lambda imap, *args: (original_move(imap, *args), imap.close(), imap.search_uids(["ALL"])),
        )
        turn_result = await harness.run_tool_calls(build_organize_call(ids, "archive"))
    assert "was lost" in turn_result.results[0].content
    assert mail.list_subjects("Archive") == ["a"]
    assert await harness.undo_latest_turn() == []
    assert mail.take_snapshot() == before


@pytest.mark.parametrize("mail", [MINIMAL_SERVER_OPTIONS], indirect=True)
async def test_a_server_without_move_or_special_folders_loses_no_other_mail(harness, mail):
    mail.add_messages(build_mail("a"))
    mail.add_messages(build_mail("deleted elsewhere"), flags=r"\Deleted")
    mail.add_messages(folder="Deleted Items")
    await harness.run_tool_calls(build_organize_call(extract_mail_ids(await run_mail_search(harness)), "trash"))
    assert mail.list_subjects("Deleted Items") == ["a"]
    assert "deleted elsewhere" in mail.list_subjects()
    assert not extract_mail_ids(await run_mail_search(harness))
    assert await harness.undo_latest_turn() == []
    turn_result = await harness.run_tool_calls(
        build_organize_call(extract_mail_ids(await run_mail_search(harness)), "archive")
    )
    assert "Archive (a new folder)" in turn_result.approval_requests[0].format_text()
    assert mail.list_subjects("Archive") == ["a"]


@pytest.mark.parametrize("mail", [GMAIL_SERVER_OPTIONS], indirect=True)
async def test_on_gmail_archiving_leaves_the_inbox_and_undo_only_labels_it_again(harness, mail):
    mail.add_messages(build_mail("a"))
    await harness.run_tool_calls(build_organize_call(extract_mail_ids(await run_mail_search(harness)), "archive"))
    assert mail.list_subjects() == []
    assert "Archive" not in mail.list_folders()
    assert await harness.undo_latest_turn() == []
    assert mail.list_subjects() == mail.list_subjects("[Gmail]/All Mail") == ["a"]
    await harness.run_tool_calls(build_organize_call(extract_mail_ids(await run_mail_search(harness)), "trash"))
    assert mail.list_subjects("[Gmail]/Papierkorb") == ["a"]


@pytest.mark.parametrize("mail", [GMAIL_SERVER_OPTIONS], indirect=True)
async def test_on_gmail_undoing_a_trashing_restores_each_mails_labels(harness, mail, monkeypatch):
    original_command = ImapConnection._run_uid_command
    stored = {}

    def run_command_with_labels(imap, command, *arguments):  # emulates X-GM-LABELS, which Dovecot lacks
        if "X-GM-LABELS" not in str(arguments):
            return original_command(imap, command, *arguments)
        if command == "STORE":
            stored[imap.selected_folder, int(arguments[0])] = arguments[1]
        return [
            rb'1 (UID 1 FLAGS () X-GM-LABELS ("\\Important" \Sent "Re&AOc-us 2026" Work))',
            b"2 (UID 2 FLAGS () X-GM-LABELS ())",
        ]

    monkeypatch.setattr(ImapConnection, "_run_uid_command", run_command_with_labels)
    mail.add_messages(build_mail("a"), build_mail("b"))
    await harness.run_tool_calls(build_organize_call(extract_mail_ids(await run_mail_search(harness)), "trash"))
    await harness.restart_app()
    assert await harness.undo_latest_turn() == []
    uids = {message.subject: message.uid for message in mail.list_messages()}
    assert stored == {("INBOX", uids["a"]): r'+X-GM-LABELS ("Re&AOc-us 2026" "Work" "\\Important")'}
    assert "b" in uids


@pytest.mark.parametrize("mail", [GMAIL_SERVER_OPTIONS], indirect=True)
async def test_on_gmail_a_mail_found_in_all_mail_is_archived_out_of_the_inbox(harness, mail):
    mail.add_messages(build_mail("a"))
    mail.add_messages(build_mail("old"), folder="[Gmail]/All Mail")
    mail.add_messages(folder="Archive")  # on Gmail this is an ordinary label
    mail.imap.select("INBOX")
    mail.imap.copy("1", '"[Gmail]/All Mail"')
    turn_result = await harness.run_tool_calls(
        build_organize_call(extract_mail_ids(await run_mail_search(harness, folder="all")), "archive")
    )
    assert "Archived 1 mail." in turn_result.results[0].content
    assert mail.list_subjects() == mail.list_subjects("Archive") == []


async def test_an_ordinary_folder_named_all_mail_does_not_exclude_other_folders(harness, mail):
    mail.add_messages(build_mail("a"))
    mail.add_messages(build_mail("b"), folder="All Mail")
    assert len(extract_mail_ids(await run_mail_search(harness, folder="all"))) == 2


@pytest.mark.parametrize("mail", [INBOX_NAMESPACE_SERVER_OPTIONS], indirect=True)
async def test_new_folders_use_the_server_namespace(harness, mail):
    mail.add_messages(build_mail("a"), build_mail("b"))
    before = mail.take_snapshot()
    (second_id, first_id) = extract_mail_ids(await run_mail_search(harness))
    await harness.run_tool_calls(
        [build_organize_call([first_id], "archive"), build_organize_call([second_id], "move", folder="Büro/2026")]
    )
    assert mail.list_subjects("INBOX.Archive") == ["a"]
    assert mail.list_subjects("INBOX.B&APw-ro.2026") == ["b"]
    assert len(extract_mail_ids(await run_mail_search(harness, folder="Bu\u0308ro/2026"))) == 1
    assert await harness.undo_latest_turn() == []
    assert mail.take_snapshot() == before


@pytest.mark.parametrize("mail", [MINIMAL_SERVER_OPTIONS], indirect=True)
async def test_undo_creates_no_duplicates_without_move_or_uidplus(harness, mail):
    mail.add_messages(build_mail("a"), build_mail("b"))
    await harness.run_tool_calls(build_organize_call(extract_mail_ids(await run_mail_search(harness)), "archive"))
    mail.imap.select("Archive")
    mail.imap.store("1", "+FLAGS", r"(\Flagged)")
    assert await harness.undo_latest_turn() == []
    assert not extract_mail_ids(await run_mail_search(harness, folder="Archive"))
    assert [(message.subject, message.flags) for message in mail.list_messages()] == [
        ("a", {r"\Flagged"}),
        ("b", set()),
    ]


async def test_a_folder_that_the_server_will_not_create_leaves_nothing_to_undo(harness, mail):
    mail.add_messages(build_mail("a"))
    turn_result = await harness.run_tool_calls(
        build_organize_call(extract_mail_ids(await run_mail_search(harness)), "move", folder="x" * 300)
    )
    assert "refused" in turn_result.results[0].content
    assert not (await harness.assistant.load_tool_services()).journal.list_actions(harness.session.id)


@pytest.mark.full
async def test_one_login_on_two_servers_of_one_host_is_two_mailboxes(harness, mail):
    with MailServer() as server:
        other = server.create_mailbox(mail.username).install_account(harness, "other")
        mail.add_messages(build_mail("here"))
        other.add_messages(build_mail("there"))
        await harness.run_tool_calls(
            build_organize_call(extract_mail_ids(await run_mail_search(harness, account="other")), "trash")
        )
        assert mail.list_subjects() == ["here"]
        assert other.list_subjects("Trash") == ["there"]

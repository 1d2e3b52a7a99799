"""The journal format of mailbox changes, and their undo."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from desktop.tools.mail.accounts.registry import AccountRegistry
from desktop.tools.mail.imap.client import ImapConnection
from desktop.tools.mail.mailbox.fingerprints import MessageFingerprint, find_unmoved_messages, locate_messages


class MailboxChange(NamedTuple):
    """A change to messages of one folder: a flag change if `flag` is set, and otherwise a move."""

    account_identity: str
    folder: str
    target_folder: str = ""
    creates_folder: bool = False
    flag: str = ""
    sets_flag: bool = False
    labels: str = ""  # the Gmail labels that this move removes


def encode_step(change: MailboxChange, fingerprint: MessageFingerprint) -> list[Any]:
    """Return the journal record for one mail. The order of both lists is the storage format."""
    return [
        [
            change.account_identity,
            change.folder,
            change.target_folder,
            change.creates_folder,
            change.flag,
            change.sets_flag,
            change.labels,
        ],
        [
            fingerprint.folder,
            fingerprint.uid_validity,
            fingerprint.uid,
            fingerprint.digest,
            fingerprint.size_bytes,
            fingerprint.message_id,
            fingerprint.subject,
        ],
    ]


def decode_step(record: Sequence[Any]) -> tuple[MailboxChange, MessageFingerprint]:
    account_identity, folder, target_folder, creates_folder, flag, sets_flag, labels = record[0]
    change = MailboxChange(
        account_identity=account_identity,
        folder=folder,
        target_folder=target_folder,
        creates_folder=creates_folder,
        flag=flag,
        sets_flag=sets_flag,
        labels=labels,
    )
    folder, uid_validity, uid, digest, size_bytes, message_id, subject = record[1]
    fingerprint = MessageFingerprint(
        folder=folder,
        uid_validity=uid_validity,
        uid=uid,
        digest=digest,
        size_bytes=size_bytes,
        message_id=message_id,
        subject=subject,
    )
    return change, fingerprint


def undo_mailbox_changes(accounts: AccountRegistry, steps: list[Any]) -> tuple[list[Any], list[str]]:
    """Revert `steps`. Return the steps whose messages were not found, and a conflict message for each."""
    remaining_steps: list[Any] = []
    conflicts = []
    for change, fingerprints in group_by_change([decode_step(step) for step in steps]).items():
        with accounts.get_by_identity(change.account_identity).acquire_imap() as imap:
            revert_change = _revert_flag if change.flag else _revert_move
            missing = revert_change(imap, change, fingerprints)
        remaining_steps += [encode_step(change, fingerprint) for fingerprint in missing]
        expected_folder = change.target_folder or change.folder
        conflicts += [
            f"“{fingerprint.subject}” is no longer in {expected_folder}, so it was left as it is."
            for fingerprint in missing
        ]
    return remaining_steps, conflicts


def _revert_flag(
    imap: ImapConnection, change: MailboxChange, fingerprints: list[MessageFingerprint]
) -> list[MessageFingerprint]:
    """Revert the flag change. Return the messages that are no longer in the folder."""
    located = locate_messages(imap, change.folder, fingerprints)
    imap.store_flag(located.values(), change.flag, not change.sets_flag)
    return [fingerprint for fingerprint in fingerprints if fingerprint not in located]


def _revert_move(
    imap: ImapConnection, change: MailboxChange, fingerprints: list[MessageFingerprint]
) -> list[MessageFingerprint]:
    """Move the messages back. Return those that are in neither the source nor the target folder."""
    if change.folder not in imap.list_folders(refresh=True).names:
        imap.create_folder(change.folder)
    imap.select_folder(change.folder)
    unmoved_messages = {} if imap.is_all_mail(change.folder) else find_unmoved_messages(imap, fingerprints)
    unexpunged = _find_unexpunged_originals(imap, fingerprints)
    moved = [fingerprint for fingerprint in fingerprints if fingerprint not in unmoved_messages]
    if located := locate_messages(imap, change.target_folder, moved):
        imap.move_messages(
            [uid for fingerprint, uid in located.items() if fingerprint not in unexpunged], change.folder
        )
        _restore_originals(
            imap, change, {fingerprint: uid for fingerprint, uid in located.items() if fingerprint in unexpunged}
        )
    missing = [fingerprint for fingerprint in moved if fingerprint not in located]
    # The user, or an interrupted undo, may have moved them back already.
    already_restored = locate_messages(imap, change.folder, missing) if missing else {}
    if change.labels:
        imap.add_labels(locate_messages(imap, change.folder, moved).values(), change.labels)
    if change.creates_folder:
        imap.delete_if_empty(change.target_folder)
    return [fingerprint for fingerprint in missing if fingerprint not in already_restored]


def _find_unexpunged_originals(imap: ImapConnection, fingerprints: list[MessageFingerprint]) -> set[MessageFingerprint]:
    """Return the moved messages whose originals remain, flagged as deleted, on a server without MOVE or UIDPLUS."""
    deleted_uids = (
        set() if {"MOVE", "UIDPLUS"} & imap.capabilities else set(map(int, imap.search_uids(["DELETED"]).split()))
    )
    return {
        fingerprint
        for fingerprint in fingerprints
        if fingerprint.uid_validity == imap.uid_validity and fingerprint.uid in deleted_uids
    }


def _restore_originals(imap: ImapConnection, change: MailboxChange, copies: dict[MessageFingerprint, int]) -> None:
    """Undelete the originals with the flags of their `copies`. Copying them back would create duplicates."""
    fetched = imap.fetch_messages(copies.values(), "RFC822.SIZE")
    original_uids_by_flags = defaultdict(list)
    for fingerprint, uid in copies.items():
        if uid in fetched:
            original_uids_by_flags[tuple(fetched[uid][b"FLAGS"])].append(fingerprint.uid)
    if original_uids_by_flags:
        imap.select_folder(change.folder, write=True)
        for flags, uids in original_uids_by_flags.items():
            imap.set_flags(uids, flags)
        restored = find_unmoved_messages(imap, list(copies))  # another client may have expunged one
        imap.select_folder(change.target_folder, write=True)
        imap.delete_messages([copies[fingerprint] for fingerprint in restored])


def group_by_change(
    items: Sequence[tuple[MailboxChange, MessageFingerprint]],
) -> dict[MailboxChange, list[MessageFingerprint]]:
    groups: dict[MailboxChange, list[MessageFingerprint]] = {}
    for change, fingerprint in items:
        groups.setdefault(change, []).append(fingerprint)
    return groups

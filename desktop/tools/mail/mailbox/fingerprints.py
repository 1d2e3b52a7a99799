"""Identification of a message after a move, a crash or a UIDVALIDITY change has invalidated its UID."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.mail.imap.client import FolderNotFoundError, ImapConnection
from desktop.tools.mail.imap.syntax import FetchResult, ImapArgument, build_or_criteria, quote_string

FINGERPRINT_FETCH_ITEMS = "INTERNALDATE RFC822.SIZE BODY.PEEK[HEADER.FIELDS (MESSAGE-ID DATE FROM SUBJECT)]"


class MessageFingerprint(NamedTuple):
    """A message's last known location, and the `digest` of its arrival date and main headers."""

    folder: str
    uid_validity: int
    uid: int
    digest: str
    size_bytes: int
    message_id: str
    subject: str

    @classmethod
    def from_fetch_result(
        cls, imap: ImapConnection, uid: int, fetch_result: FetchResult, headers: MailHeaders
    ) -> MessageFingerprint:
        return cls(
            folder=imap.selected_folder,
            uid_validity=imap.uid_validity,
            uid=uid,
            digest=_compute_header_digest(fetch_result),
            size_bytes=int(fetch_result[b"RFC822.SIZE"]),
            message_id=headers.message_id,
            subject=headers.get_decoded("subject")[:200] or "(no subject)",
        )


def find_unmoved_messages(
    imap: ImapConnection, fingerprints: Sequence[MessageFingerprint]
) -> dict[MessageFingerprint, int]:
    """Return the UID of each message that is still in the selected folder under its recorded UID."""
    in_folder = [
        fingerprint
        for fingerprint in fingerprints
        if (fingerprint.folder, fingerprint.uid_validity) == (imap.selected_folder, imap.uid_validity)
    ]
    fetched = imap.fetch_messages((fingerprint.uid for fingerprint in in_folder), "RFC822.SIZE")
    return {fingerprint: fingerprint.uid for fingerprint in in_folder if fingerprint.uid in fetched}


def locate_messages(
    imap: ImapConnection, folder: str, fingerprints: Sequence[MessageFingerprint]
) -> dict[MessageFingerprint, int]:
    """Select `folder` for writing, and return the current UID of each of `fingerprints` that is in it."""
    try:
        imap.select_folder(folder, write=True)
    except FolderNotFoundError:
        return {}
    located = find_unmoved_messages(imap, fingerprints)
    searches = _iter_candidate_uids(imap, fingerprints, located)
    while len(located) < len(fingerprints) and (uids := next(searches, None)) is not None:
        candidates_by_digest: dict[str, list[tuple[int, int]]] = {}
        for uid, fetch_result in imap.fetch_messages(
            set(uids) - set(located.values()), FINGERPRINT_FETCH_ITEMS
        ).items():
            candidates_by_digest.setdefault(_compute_header_digest(fetch_result), []).append(
                (uid, int(fetch_result[b"RFC822.SIZE"]))
            )
        for fingerprint in fingerprints:
            if fingerprint not in located and (candidates := candidates_by_digest.get(fingerprint.digest)):
                # Exchange only estimates sizes, so the size just breaks ties between equal digests.
                best_match = max(
                    candidates, key=lambda candidate: (candidate[1] == fingerprint.size_bytes, candidate[0])
                )
                candidates.remove(best_match)
                located[fingerprint] = best_match[0]
    return located


def _iter_candidate_uids(
    imap: ImapConnection, fingerprints: Sequence[MessageFingerprint], located: dict[MessageFingerprint, int]
) -> Iterator[list[int]]:
    """Yield the newest UIDs, where a moved message usually is, then search results for those not in `located`."""
    yield imap.search_latest_uids(["ALL"], len(fingerprints) + 100)
    missing = [fingerprint for fingerprint in fingerprints if fingerprint not in located]
    for start in range(0, len(missing), 50):
        yield imap.search_latest_uids(
            build_or_criteria([_build_search_criteria(fingerprint) for fingerprint in missing[start : start + 50]]),
            5_000,
        )


def _build_search_criteria(fingerprint: MessageFingerprint) -> list[ImapArgument]:
    if fingerprint.message_id:
        return ["HEADER Message-ID", quote_string(fingerprint.message_id)]
    return [f"LARGER {max(fingerprint.size_bytes - 1, 0)} SMALLER {fingerprint.size_bytes + 1}"]


def _compute_header_digest(fetch_result: FetchResult) -> str:
    return hashlib.sha256((fetch_result[b"INTERNALDATE"] or b"") + (fetch_result[b"HEADER"] or b"")).hexdigest()[:20]

"""Which messages await or need a reply, determined from the threads in all of an account's folders."""

from collections import defaultdict
from collections.abc import Collection

from desktop.tools.mail.imap.header_cache import HeaderListing, HeaderSummary
from desktop.tools.mail.imap.terms import ReplyState


class ReplyIndex:
    """The reply graph of one account. An auto-reply or a bounce does not count as a reply."""

    def __init__(self, listing: HeaderListing, own_addresses: Collection[str], sent_folder: str | None) -> None:
        self.listing = listing
        sent_summaries = listing.summaries_by_folder.get(sent_folder or "", {}).values()
        self._sent_ids = {summary.message_id for summary in sent_summaries} - {""}
        self._sent_folder = sent_folder
        self._own_addresses = {address.lower() for address in own_addresses}
        self._replies_by_id: dict[str, list[tuple[HeaderSummary, bool]]] = defaultdict(list)
        for folder, summaries in listing.summaries_by_folder.items():
            for summary in summaries.values():
                if not summary.is_automatic:
                    for ancestor_id in set(summary.ancestor_ids) - {summary.message_id}:
                        self._replies_by_id[ancestor_id].append((summary, self._is_outgoing(folder, summary)))

    def has_state(self, state: ReplyState, folder: str, uid: int, is_flagged_answered: bool) -> bool:
        """Return whether the message has `state`. A message that is not in the listing has only its flag."""
        summary = self.listing.summaries_by_folder.get(folder, {}).get(uid)
        is_outgoing = self._is_outgoing(folder, summary) if summary else folder == self._sent_folder
        if state in ("answered", "unanswered") and not is_outgoing:
            return is_flagged_answered == (state == "answered")
        if not summary:
            return False
        if state in ("answered", "unanswered"):
            return self._has_incoming_descendant(summary) == (state == "answered")
        if self._replies_by_id.get(summary.message_id) or summary.is_automatic:
            return False
        to_addresses = {address for _, address in summary.to}
        copied_addresses = {address for _, address in summary.copied}
        if state == "awaiting-reply":
            return is_outgoing and bool((to_addresses | copied_addresses) - self._own_addresses)
        is_only_copied = bool(copied_addresses & self._own_addresses) and not to_addresses & self._own_addresses
        return not (is_outgoing or is_flagged_answered or summary.is_list or is_only_copied)

    def _is_outgoing(self, folder: str, summary: HeaderSummary) -> bool:
        return (
            folder == self._sent_folder
            or summary.sender[1] in self._own_addresses
            or summary.message_id in self._sent_ids
        )

    def _has_incoming_descendant(self, summary: HeaderSummary) -> bool:
        pending_ids = [summary.message_id]
        visited_ids = {summary.message_id}
        while pending_ids:
            for reply, is_outgoing in self._replies_by_id.get(pending_ids.pop(), ()):
                if not is_outgoing:
                    return True
                if reply.message_id not in visited_ids:
                    visited_ids.add(reply.message_id)
                    pending_ids.append(reply.message_id)
        return False

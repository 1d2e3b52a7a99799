"""Conditional writes of calendar resources, which are journaled so that they can be undone."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from desktop.agent.tool import Context, ToolError
from desktop.tools.calendar.dav.client import DavStatusError, NoResponseError
from desktop.tools.calendar.dav.collections import Resource, fetch_resource
from desktop.tools.calendar.effects import CALENDAR
from desktop.tools.calendar.storage.accounts import CalendarAccount
from desktop.tools.calendar.storage.cache import CachedCollection
from desktop.tools.calendar.storage.repository import CalendarRepository

NOTIFIED_ACTION_KIND = "calendar_notified"  # has no undo handler, because the server would notify attendees again

# Servers rewrite these properties and the time zone definitions when they store an event.
_VOLATILE_LINE_PATTERN = re.compile(r"(DTSTAMP|LAST-MODIFIED|CREATED|PRODID|CALSCALE|SEQUENCE)[;:]")

logger = logging.getLogger(__name__)


class UnconfirmedWriteError(ToolError):
    """The server may have made the change. The status is not "failed", which would suggest a retry."""

    status = "interrupted"


@dataclass(frozen=True)
class ResourceWrite:
    account: CalendarAccount
    collection: CachedCollection
    url: str
    original: Resource | None  # None if the resource is new
    text: str | None  # None deletes the resource
    # Recomputes `text` from a newer text. It is set for a change to one occurrence, which is independent of changes to
    # the other occurrences in the same resource.
    rebase_text: Callable[[str], str | None] | None = None

    def check_unchanged(self) -> None:
        if self.original and fetch_resource(self.account.client, self.url) != self.original:
            raise ToolError("The event changed after it was shown. List the events again.")


class CalendarWriter:
    def __init__(self, repository: CalendarRepository) -> None:
        self._repository = repository
        self._journal = repository.kit.journal
        self._successors: dict[tuple[str, str, str], Resource] = {}  # by turn id, URL and the ETag that it replaced

    def apply_writes(self, context: Context, title: str, writes: Sequence[ResourceWrite], *, is_notifying: bool) -> int:
        """Apply `writes` in order and return the journal action's id. If one fails, the earlier ones are reverted."""
        writes = [self._rebase_write(context, write) for write in writes]
        steps = [
            [write.account.key, write.url, write.original and write.original.text, write.text, title]
            for write in writes
        ]
        kind = NOTIFIED_ACTION_KIND if is_notifying else CALENDAR.name
        action_id = self._journal.begin_action(context, kind, title, steps)
        for index, write in enumerate(writes):
            try:
                _write_resource(write.account, write.url, write.original, write.text, is_notifying=is_notifying)
            except ToolError as error:
                is_gateway_error = isinstance(error, DavStatusError) and error.status_code in (502, 504)
                if isinstance(error, NoResponseError) or is_gateway_error:
                    raise UnconfirmedWriteError(
                        f"{error} It is unknown whether the change was made. List the events before trying again."
                    ) from None
                remaining_steps, _ = self.undo_steps(steps[:index])
                self._journal.finish_action(action_id, remaining_steps, is_partial=True)
                outcome = "Only part of the change was made" if remaining_steps else "The calendar was not changed"
                raise ToolError(f"{outcome}. {error}") from None
            try:
                stored = self._refresh_cache(write.account, write.url)
                if stored and write.text:
                    steps[index][3] = stored.text
                    if write.original and write.rebase_text:
                        self._successors[context.history.turn_id, write.url, write.original.etag] = stored
            except Exception:  # the write succeeded, so it must not be reported as a failure
                logger.warning("A saved event could not be read back", exc_info=True)
        self._journal.finish_action(action_id, steps)
        return action_id

    def revert_action(self, action_id: int) -> bool:
        """Undo an action and remove it from the journal. Return whether all of it was undone."""
        remaining_steps, _ = self.undo_steps(self._journal.get_steps(action_id))
        self._journal.finish_action(action_id, remaining_steps)
        return not remaining_steps

    def undo_steps(self, steps: list[Any]) -> tuple[list[Any], list[str]]:
        """Restore each resource that still has the contents that Sayso wrote, last step first."""
        remaining_steps = list(steps)
        while remaining_steps:
            account_key, url, old_text, new_text, title = remaining_steps[-1]
            try:
                account = self._repository.get_account(account_key)
                current = fetch_resource(account.client, url)
                # Contents are compared, not ETags, because undoing a later change gives the event a new ETag.
                contents = _normalize_text(current and current.text)
                if contents != _normalize_text(old_text):
                    if contents != _normalize_text(new_text):
                        return remaining_steps, [f"{title}: the event has been changed since, so it was left as it is."]
                    _write_resource(account, url, current, old_text, is_notifying=False)
                remaining_steps.pop()
                self._successors.clear()
                self._refresh_cache(account, url)
            except ToolError as error:
                return remaining_steps, [f"{title}: {error}"]
        return [], []

    def _rebase_write(self, context: Context, write: ResourceWrite) -> ResourceWrite:
        """Base `write` on the version that this turn's changes to other occurrences have produced."""
        if not (write.original and write.rebase_text):
            return write
        latest = write.original
        visited_etags = set()
        while latest.etag not in visited_etags:
            visited_etags.add(latest.etag)
            latest = self._successors.get((context.history.turn_id, write.url, latest.etag), latest)
        return (
            write if latest is write.original else replace(write, original=latest, text=write.rebase_text(latest.text))
        )

    def _refresh_cache(self, account: CalendarAccount, url: str) -> Resource | None:
        resource = fetch_resource(account.client, url)
        for collection in self._repository.cache.list_collections(account.key, "calendar"):
            if url.startswith(collection.url):
                if resource:
                    self._repository.store_resources(Context(), collection, [resource])
                else:
                    self._repository.cache.delete_resources(collection, [url])
        return resource


def _write_resource(
    account: CalendarAccount, url: str, original: Resource | None, text: str | None, *, is_notifying: bool
) -> None:
    if original and not original.etag:
        raise ToolError("The server gave the event no ETag, so a change could overwrite somebody else's.")
    headers = {"If-Match": original.etag} if original else {"If-None-Match": "*"}
    if text:
        account.client.send_request("PUT", url, text, headers | {"Content-Type": "text/calendar; charset=utf-8"})
    else:
        account.client.send_request("DELETE", url, headers=headers | {"Schedule-Reply": "T" if is_notifying else "F"})


def _normalize_text(text: str | None) -> list[str]:
    """Return the content lines of `text` in a form that is the same after a server has rewritten it."""
    lines = []
    is_in_timezone = False
    for line in re.sub(r"\r?\n[ \t]", "", text or "").splitlines():
        is_in_timezone |= line == "BEGIN:VTIMEZONE"
        if line and not is_in_timezone and not _VOLATILE_LINE_PATTERN.match(line):
            lines.append(line)
        is_in_timezone &= line != "END:VTIMEZONE"
    return sorted(lines)

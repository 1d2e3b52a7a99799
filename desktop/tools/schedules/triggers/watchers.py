"""Threads that report when a trigger may have fired. They only shorten the delay: the periodic check misses nothing."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

lazy import watchfiles

from desktop.agent.tool import ToolError
from desktop.tools.mail.errors import LoginRefusedError
from desktop.tools.mail.settings import MAIL_SECTION
from desktop.tools.schedules.store import Schedule
from desktop.tools.toolbox import Kit
lazy from desktop.tools.mail.accounts.registry import AccountClient
lazy from desktop.tools.mail.imap.client import ImapConnection
lazy from desktop.tools.mail.imap.query import parse_query

logger = logging.getLogger(__name__)

MAX_WATCHED_FOLDERS = 3  # per account, because each needs a connection and providers limit those
IDLE_SECONDS = 240  # routers drop a connection that is silent for longer
POLL_SECONDS = 3  # for a server without IDLE
MAX_RETRY_SECONDS = 300


class WatchTarget(NamedTuple):
    """A mail folder if `account_name` is set, and otherwise a directory."""

    location: str
    account_name: str = ""
    is_recursive: bool = False


class TriggerWatchers:
    """Runs one thread for each distinct target. `on_change` receives the ids of the schedules that watch it."""

    def __init__(self, kit: Kit, on_change: Callable[[set[str]], None]) -> None:
        self._kit = kit
        self._on_change = on_change
        self._schedule_ids: dict[WatchTarget, set[str]] = {}
        self._stop_events: dict[WatchTarget, threading.Event] = {}
        self._connections: dict[threading.Event, ImapConnection] = {}

    def preload_modules(self) -> None:
        """Import the query parser on this worker thread, because `update_targets` runs on the event loop."""
        parse_query("")

    def update_targets(self, schedules: Iterable[Schedule]) -> None:
        """Start and stop threads so that exactly the triggers of the unpaused `schedules` are watched."""
        schedule_ids: dict[WatchTarget, set[str]] = {}
        for schedule in schedules:
            for target in [] if schedule.is_paused else self._list_targets(schedule):
                folder_count = sum(other.account_name == target.account_name for other in schedule_ids)
                if target in schedule_ids or not target.account_name or folder_count < MAX_WATCHED_FOLDERS:
                    schedule_ids.setdefault(target, set()).add(schedule.id)
        self._schedule_ids = schedule_ids
        for target in self._stop_events.keys() - schedule_ids.keys():
            stop_event = self._stop_events.pop(target)
            stop_event.set()
            if connection := self._connections.get(stop_event):
                connection.close()
        for target in schedule_ids.keys() - self._stop_events.keys():
            self._stop_events[target] = stop_event = threading.Event()
            threading.Thread(target=self._watch_with_retries, args=(target, stop_event), daemon=True).start()

    def _list_targets(self, schedule: Schedule) -> list[WatchTarget]:
        definition = schedule.definition
        if definition.watched_directory:
            is_recursive = "/" in definition.file_pattern or "**" in definition.file_pattern
            return [WatchTarget(definition.watched_directory, is_recursive=is_recursive)]
        if not definition.on_mail:
            return []
        accounts = self._kit.settings.current.get_section(MAIL_SECTION)
        folder = parse_query(definition.on_mail, [account.address for account in accounts.values()]).folder or "INBOX"
        return [WatchTarget(folder, name) for name in accounts if definition.account in ("", name)]

    def _watch_with_retries(self, target: WatchTarget, stop_event: threading.Event) -> None:
        retry_seconds = 1

        def report_change() -> None:
            nonlocal retry_seconds
            retry_seconds = 1
            if not stop_event.is_set():
                self._on_change(self._schedule_ids.get(target, set()))

        while not stop_event.is_set():
            try:
                (self._watch_folder if target.account_name else self._watch_directory)(
                    target, stop_event, report_change
                )
            except (ToolError, OSError, KeyError, RuntimeError) as error:  # the periodic check reports the cause
                logger.debug("Watching a trigger failed: %s", type(error).__name__)
                is_refused = isinstance(error, LoginRefusedError)  # frequent logins could lock the account
                retry_seconds = 12 * MAX_RETRY_SECONDS if is_refused else min(2 * retry_seconds, MAX_RETRY_SECONDS)
            stop_event.wait(retry_seconds)

    def _watch_directory(
        self, target: WatchTarget, stop_event: threading.Event, report_change: Callable[[], None]
    ) -> None:
        for _ in watchfiles.watch(
            target.location,
            watch_filter=None,
            step=500,
            rust_timeout=0,
            stop_event=stop_event,
            recursive=target.is_recursive,
            ignore_permission_denied=True,
        ):
            report_change()

    def _watch_folder(
        self, target: WatchTarget, stop_event: threading.Event, report_change: Callable[[], None]
    ) -> None:
        # A separate client, because IDLE would permanently occupy one of the connections of the tools' pool.
        settings = self._kit.settings.current.get_section(MAIL_SECTION)[target.account_name]
        account = AccountClient(target.account_name, settings, self._kit.secret_store)
        try:
            with account.acquire_imap() as imap:
                self._connections[stop_event] = imap
                imap.select_folder(imap.find_folder(target.location) or "INBOX")  # in:all watches the inbox
                previous_uids = None
                while not stop_event.is_set():
                    if (latest_uids := imap.search_latest_uids(["UID *"], 1)) != previous_uids:
                        previous_uids = latest_uids
                        report_change()
                    elif "IDLE" in imap.capabilities:
                        imap.wait_for_new_message(IDLE_SECONDS)
                    elif not stop_event.wait(POLL_SECONDS):
                        imap.select_folder(imap.selected_folder)
        finally:
            self._connections.pop(stop_event, None)
            account.close()

"""Keeps the cache in step with the servers, and answers queries across all accounts."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import batched

from desktop.agent.tool import Context, ToolCancelledError, ToolError
from desktop.common.formatting import format_count
from desktop.tools.calendar.dav.collections import (
    ChangeSet,
    Collection,
    CollectionKind,
    Resource,
    fetch_resources,
    list_changes,
)
from desktop.tools.calendar.dav.feed import download_feed
from desktop.tools.calendar.events import Occurrence
from desktop.tools.calendar.settings import CALENDAR_SECTION, SETTINGS_HINT
from desktop.tools.calendar.storage.accounts import CalendarAccount
from desktop.tools.calendar.storage.cache import CachedCollection, CalendarCache
from desktop.tools.calendar.times import get_local_zone
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.mail.settings import MAIL_SECTION
from desktop.tools.toolbox import Kit
lazy from desktop.tools.calendar.ical.contacts import index_contacts
lazy from desktop.tools.calendar.ical.expansion import index_resources

BATCH_SIZE = 500  # resources for each request and worker call
# Some servers read a whole calendar to answer whether it has changed. An account with more resources than this is
# therefore answered from the cache for MAX_CACHE_AGE_SECONDS after a sync.
LARGE_ACCOUNT_RESOURCE_COUNT = 2_000
MAX_CACHE_AGE_SECONDS = 60
WINDOW_MARGIN_SECONDS = 35 * 86_400  # a series is expanded this far on both sides of the requested range


@dataclass(frozen=True)
class SyncReport:
    failures: list[str] = field(default_factory=list)  # one for each account that could not be read
    notes: list[str] = field(default_factory=list)  # about other data that is missing or may be outdated

    @property
    def warnings(self) -> list[str]:
        return [*self.failures, *self.notes]


class CalendarRepository:
    def __init__(self, kit: Kit) -> None:
        self.kit = kit
        self.cache = CalendarCache(kit.data_directory / "calendar.db")
        self._accounts: dict[str, CalendarAccount] | None = None
        self._accounts_lock = threading.Lock()
        self._index_lock = threading.RLock()  # concurrent queries would replace each other's expansion windows

    def list_accounts(self) -> list[CalendarAccount]:
        with self._accounts_lock:
            section = self.kit.settings.current.get_section(CALENDAR_SECTION)
            old_accounts = self._accounts or {}
            if self._accounts is None or section != {name: old.settings for name, old in old_accounts.items()}:
                for account in old_accounts.values():
                    account.close()
                self._accounts = {name: CalendarAccount(self.kit, name, value) for name, value in section.items()}
                self.cache.delete_other_accounts([account.key for account in self._accounts.values()])
            return list(self._accounts.values())

    def get_account(self, key: str) -> CalendarAccount:
        for account in self.list_accounts():
            if account.key == key:
                return account
        raise ToolError(f"The calendar account {key} is no longer set up. Add it {SETTINGS_HINT}.")

    def get_own_addresses(self) -> frozenset[str]:
        mail_accounts = self.kit.settings.current.get_section(MAIL_SECTION).values()
        addresses = [address for account in self.list_accounts() for address in account.list_known_addresses()]
        return frozenset([*addresses, *(account.address.lower() for account in mail_accounts if account.address)])

    def sync_accounts(self, context: Context, kind: CollectionKind = "calendar") -> SyncReport:
        """Update the cache from every account concurrently."""
        accounts = [account for account in self.list_accounts() if kind == "calendar" or not account.settings.is_feed]
        report = SyncReport()
        with ThreadPoolExecutor(max(len(accounts), 1)) as executor:
            list(executor.map(partial(self._sync_and_report, context, kind, report), accounts))
        return report

    def list_occurrences(self, context: Context, start: float, end: float) -> list[Occurrence]:
        """Return the cached occurrences between two POSIX timestamps, in order."""
        with self._index_lock:
            for collection, resources in self.cache.list_unexpanded_series(start, end).items():
                for batch in batched(resources, BATCH_SIZE, strict=False):
                    self.store_resources(context, collection, batch, time_range=(start, end))
            return self.cache.list_occurrences(start, end)

    def store_resources(
        self,
        context: Context,
        collection: CachedCollection,
        resources: Sequence[Resource],
        kind: CollectionKind = "calendar",
        time_range: tuple[float, float] | None = None,
    ) -> None:
        start, end = time_range or (time.time(), time.time())
        window = (start - WINDOW_MARGIN_SECONDS, end + WINDOW_MARGIN_SECONDS)
        texts = [resource.text for resource in resources]
        with self._index_lock:
            if kind == "calendar":
                indexed = run_in_worker(context.stopped, index_resources, texts, window)
            else:
                indexed = run_in_worker(context.stopped, index_contacts, texts)
            self.cache.store_resources(collection, zip(resources, indexed, strict=True), window)

    def close(self) -> None:
        for account in (self._accounts or {}).values():
            account.close()
        self.cache.database.close()

    def _sync_and_report(
        self, context: Context, kind: CollectionKind, report: SyncReport, account: CalendarAccount
    ) -> None:
        with account.sync_lock:
            collections = self.cache.list_collections(account.key, kind)
            synced_at = min((collection.synced_at for collection in collections), default=0)
            sync_time = f"{datetime.fromtimestamp(synced_at, get_local_zone()):%Y-%m-%d %H:%M:%S}"
            if 0 <= time.time() - synced_at < MAX_CACHE_AGE_SECONDS and (
                sum(map(self.cache.count_resources, collections)) > LARGE_ACCOUNT_RESOURCE_COUNT
            ):
                report.notes.append(f"{account.name} is shown as it was at {sync_time}, under a minute ago.")
            else:
                try:
                    self._sync_account(context, kind, account)
                except ToolCancelledError:
                    raise
                except ToolError as error:
                    effect = f"It is shown as it was at {sync_time}." if synced_at else "Its contents are missing here."
                    report.failures.append(f"{account.name} could not be read. {error} {effect}")
        for collection in self.cache.list_collections(account.key, kind):
            if errors := self.cache.list_errors(collection):
                count = format_count(len(errors), "item")
                report.notes.append(
                    f"Left out of {collection.name}: {count} that cannot be read ({'; '.join(errors[:3])})."
                )

    def _sync_account(self, context: Context, kind: CollectionKind, account: CalendarAccount) -> None:
        if account.settings.is_feed:
            self._sync_feed(context, account)
            return
        collections = account.fetch_collections(kind)
        self.cache.replace_collections(account.key, kind, collections)
        versions = {collection.url: collection.version for collection in collections}
        for cached in self.cache.list_collections(account.key, kind):
            version = versions.get(cached.url, "")
            if not version or version != cached.version:
                changes = list_changes(account.client, cached.url, cached.version)
                self._apply_changes(
                    context, cached, kind, changes, partial(fetch_resources, account.client, cached.url, kind)
                )
            self.cache.mark_synced(cached, version, time.time())

    def _sync_feed(self, context: Context, account: CalendarAccount) -> None:
        self.cache.replace_collections(account.key, "calendar", [Collection("", account.name, False, "")])
        (cached,) = self.cache.list_collections(account.key, "calendar")
        resources, etag = download_feed(account.read_secret(), cached.version, account.settings.ca_file)
        if resources is not None:
            resources_by_uid = {resource.url: resource for resource in resources}
            changes = ChangeSet({resource.url: resource.etag for resource in resources}, is_complete=True)
            self._apply_changes(
                context, cached, "calendar", changes, lambda uids: [resources_by_uid[uid] for uid in uids]
            )
        self.cache.mark_synced(cached, etag, time.time())

    def _apply_changes(
        self,
        context: Context,
        collection: CachedCollection,
        kind: CollectionKind,
        changes: ChangeSet,
        fetch_batch: Callable[[Sequence[str]], list[Resource]],
    ) -> None:
        cached_etags = self.cache.get_etags(collection)
        deleted_urls = {url for url, etag in changes.etags.items() if etag is None}
        if changes.is_complete:
            deleted_urls |= cached_etags.keys() - changes.etags.keys()
        self.cache.delete_resources(collection, deleted_urls)
        urls = [url for url, etag in changes.etags.items() if etag == "" or etag not in (None, cached_etags.get(url))]
        for index, batch in enumerate(batched(urls, BATCH_SIZE, strict=False)):
            context.progress(f"Reading {collection.name}: {index * BATCH_SIZE:,} of {len(urls):,}")
            self.store_resources(context, collection, fetch_batch(batch), kind)

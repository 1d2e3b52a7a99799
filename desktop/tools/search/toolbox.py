"""The `find_documents` and `search_chats` tools, and the lifecycle of the background indexer."""

import asyncio
import math
import os
import threading
from collections.abc import Sequence
from datetime import date, datetime, time
from typing import Literal

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.history import History
from desktop.agent.tool import Context, Plan, Tool, ToolError, ToolOutput, make_scriptable, planned
from desktop.common.formatting import format_count
from desktop.common.threads import run_in_thread
from desktop.tools.access import read_plan
from desktop.tools.disk.overlay import use_overlay
from desktop.tools.disk.path_cache import escape_unprintable
from desktop.tools.documents.ocr.cache import clear_cache
from desktop.tools.mail.settings import MAIL_SECTION
from desktop.tools.search.indexer_client import IndexerClient, IndexerJob
from desktop.tools.search.request import DocumentKind, SearchHit, SearchRequest
from desktop.tools.search.scope import SearchAccess, list_indexed_account_names
from desktop.tools.search.settings import INDEX_DIRECTORY_NAME, SEARCH_SECTION
from desktop.tools.toolbox import Kit, Toolbox
lazy from desktop.tools.search.chat_search import search_earlier_chats
lazy from desktop.tools.search.index import delete_index, describe_index
lazy from desktop.tools.search.service import SearchService

MAX_HITS = 100
INDEXER_START_DELAY_SECONDS = 5.0  # keeps the indexer's start-up apart from the window's


class SearchToolbox(Toolbox):
    settings_sections = (SEARCH_SECTION,)

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self.access = SearchAccess(kit.settings, kit.paths, kit.grants)
        self.index_directory = kit.data_directory / INDEX_DIRECTORY_NAME
        self.indexer = IndexerClient()
        self._service: SearchService | None = None
        self._lock = threading.RLock()
        self._start_task: asyncio.Task[None] | None = None
        self._is_closed = False
        self._tools = [
            *make_scriptable([planned(self.find_documents, reads=True)]),
            planned(self.search_chats, reads=True, load_on_demand=True),
        ]

    @property
    def service(self) -> SearchService:
        """The SearchService, created on first use. Creation blocks, so do not use this on the UI thread."""
        with self._lock:
            self._service = self._service or SearchService(self.kit, self.access, lambda: self.indexer.state)
            return self._service

    def tools(self) -> Sequence[Tool]:
        return self._tools

    async def start(self) -> None:
        async def start_after_delay() -> None:
            await asyncio.sleep(INDEXER_START_DELAY_SECONDS)
            await run_in_thread(self.update_indexer)

        if not self._start_task:
            self._start_task = asyncio.ensure_future(start_after_delay())
        elif self._start_task.done():
            await run_in_thread(self.update_indexer)

    async def before_turn(self, history: History) -> None:
        if self._start_task:  # a card may have added a grant
            await self.start()

    async def close(self) -> None:
        self._is_closed = True
        if self._start_task:
            self._start_task.cancel()
            await run_in_thread(self.update_indexer)
        if self._service:
            await run_in_thread(self._service.updater.close)

    def update_indexer(self) -> None:
        """Start, restart or stop the background indexer to match the settings and grants. This blocks."""
        with self._lock:
            if self._is_closed:
                self.indexer.stop_process()
                return
            settings = self.kit.settings.current
            scope = self.access.get_indexed_scope()
            accounts = [settings.get_section(MAIL_SECTION)[name] for name in list_indexed_account_names(settings)]
            job = IndexerJob(
                data_directory=self.kit.data_directory,
                settings_path=self.kit.settings.path,
                protected_paths=self.kit.paths.secret_paths,
                scope=scope,
                mail_settings=repr(accounts),
                is_purge_only=self.access.get_settings().paused or not (scope.roots or accounts),
            )
            if job.is_purge_only and not self.index_directory.exists():
                self.indexer.stop_process()
            else:
                self.indexer.run_job(job)

    def describe_index(self) -> str:
        """Return the index's document counts and size as a sentence. This blocks."""
        return describe_index(self.index_directory)

    def delete_index(self) -> None:
        """Stop the indexer and delete the index. This blocks."""
        with self._lock:
            self.indexer.stop_process()
            delete_index(self.index_directory)
            clear_cache()

    def find_documents(
        self,
        context: Context,
        query: str,
        path: str = "",
        source: Literal["", "files", "mail"] = "",
        kind: DocumentKind = "",
        since: str = "",
        before: str = "",
        limit: int = 10,
    ) -> Plan:
        """Ranked search of files, mail and attachments by keywords in any order. since, before: YYYY-MM-DD."""
        if not any(character.isalnum() for character in query):
            raise ToolError("query has no words. Give some keywords, or use search_files for exact text.")
        if not 1 <= limit <= MAX_HITS:
            raise ToolError(f"limit is {limit}, but must be from 1 to {MAX_HITS}.")
        if path and source == "mail":
            raise ToolError("path selects files, so it cannot be combined with source=mail. Leave one of them out.")
        request = SearchRequest(
            query=query,
            chat_id=context.history.chat_id,
            path=self.kit.paths.resolve(path, context) if path else "",
            includes_files=source != "mail",
            includes_mail=source != "files" and not path,
            kind=kind,
            min_timestamp=_parse_date("since", since) if since else None,
            max_timestamp=_parse_date("before", before) - 1 if before else None,
            limit=limit,
        )

        def run(context: Context) -> ToolOutput:
            if request.path and not os.path.exists(request.path):
                raise ToolError(f"{self.kit.paths.show(request.path)} does not exist. Use list_files to find it.")
            with use_overlay(None):  # the index must not store a script's staged files
                result = self.service.search_documents(request, context)
            lines = [*map(self._format_hit, result.hits)] or ["(No matches.)"]
            lines += [f"[{escape_unprintable(notice)}]" for notice in result.notices]
            records = [
                {"path": hit.path and self.kit.paths.show(hit.path), "id": hit.mail_id, "passage": hit.passage}
                for hit in result.hits
            ]
            summary = format_count(len(result.hits), "hit")
            return ToolOutput("\n".join(lines), summary, value=records, notices=tuple(result.notices))

        if request.path:
            return read_plan(self.kit.paths, [request.path], run)
        return Plan("Find documents", DetailsPreview((("Query", query),)), run)

    def search_chats(self, context: Context, query: str, since: str = "", before: str = "") -> Plan:
        """Search earlier chats and their cards by keywords. since, before: YYYY-MM-DD; query may then be empty."""
        if not (query.strip() or since or before):
            raise ToolError("query is empty. Give some keywords, or dates in since and before.")
        min_timestamp = _parse_date("since", since) if since else 0
        max_timestamp = _parse_date("before", before) if before else math.inf

        def run(context: Context) -> ToolOutput:
            database = self.kit.chats.database
            return search_earlier_chats(database, query, context.history.chat_id, min_timestamp, max_timestamp)

        return Plan("Search earlier chats", DetailsPreview((("Query", query),)), run)

    def _format_hit(self, hit: SearchHit) -> str:
        attachment = f'attachment "{hit.attachment_name}"' if hit.attachment_name else ""
        details = ", ".join(filter(None, [attachment, hit.location, _format_date(hit.timestamp)]))
        heading = (
            self.kit.paths.show(hit.path) if hit.path else f'id={hit.mail_id} {hit.sender[:80]} "{hit.name[:120]}"'
        )
        heading += f" ({details})" if details else ""
        return escape_unprintable(f"{heading}: {hit.passage}" if hit.passage else heading)


def _parse_date(parameter_name: str, value: str) -> int:
    """Return the timestamp of local midnight at the start of the ISO date `value`."""
    try:
        return int(datetime.combine(date.fromisoformat(value), time()).timestamp())
    except ValueError, OverflowError, OSError:
        raise ToolError(f"{parameter_name} is {value!r}, but must be a date such as 2025-03-31.") from None


def _format_date(timestamp: int) -> str:
    try:
        return date.fromtimestamp(timestamp).isoformat() if timestamp else ""
    except ValueError, OverflowError, OSError:
        return ""

"""The entry point for searching the index. Its methods block."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from desktop.agent.approval.policy import is_within_any
from desktop.agent.tool import Context
from desktop.tools.mail.settings import MAIL_SECTION
from desktop.tools.search.coverage import format_coverage_notices
from desktop.tools.search.file_search import FileSource
from desktop.tools.search.file_sync import is_below_skipped_directory
from desktop.tools.search.index import SearchIndex, run_with_index
from desktop.tools.search.indexer_client import IndexerState
from desktop.tools.search.mail_source import MailSource
from desktop.tools.search.ranking import DeadlineEvent, SearchSource, search_sources
from desktop.tools.search.request import SearchRequest, SearchResult
from desktop.tools.search.scope import DirectoryScope, SearchAccess, remove_nested_paths
from desktop.tools.search.settings import INDEX_DIRECTORY_NAME
from desktop.tools.search.updater import TEMPORARY_INDEX_PREFIX, IndexUpdater
from desktop.tools.toolbox import Kit

# How long a search may index files. Mail gets the same time again. What is still missing then is reported.
CATCH_UP_TIMEOUT_SECONDS = 20.0
BUSY_CATCH_UP_TIMEOUT_SECONDS = 5.0  # while the background indexer is working through the same backlog
# In a smaller index, a search scans the directories even if they are watched, since a watcher reports with a delay.
MIN_WATCHED_DOCUMENT_COUNT = 3_000


class SearchService:
    """Holds no index files open between calls, so an idle index costs the calling process no memory."""

    def __init__(self, kit: Kit, access: SearchAccess, get_indexer_state: Callable[[], IndexerState]) -> None:
        self._kit = kit
        self._access = access
        self._get_indexer_state = get_indexer_state
        self.updater = IndexUpdater(kit.data_directory, kit.paths, kit.settings, kit.secret_store)

    def search_documents(self, request: SearchRequest, context: Context) -> SearchResult:
        scope = self._access.get_indexed_scope()
        if request.path and not _is_indexed(request.path, scope):
            return self._search_unindexed_path(request, context)
        readable_paths = [request.path] if request.path else self._access.list_readable_directories(request.chat_id)
        readable_paths = readable_paths if request.includes_files else []
        targets = remove_nested_paths(
            [
                *filter(scope.contains_path, readable_paths),
                *(root for root in scope.roots if is_within_any(root, readable_paths)),
            ]
        )
        result = run_with_index(
            self.updater.index_directory, lambda index: self._search_index(index, scope, targets, request, context)
        )
        unindexed_paths = [path for path in readable_paths if not scope.contains_path(path)]
        reasons = dict.fromkeys(unindexed_paths, "not in the index; give it as path to search it")
        reasons |= {path: "excluded in Settings" for path in scope.excluded if is_within_any(path, readable_paths)}
        result.notices += format_coverage_notices(self._kit.paths, reasons)
        if request.includes_mail:
            account_names = self._kit.settings.current.get_section(MAIL_SECTION).keys()
            if excluded_names := account_names & set(self._access.get_settings().excluded_accounts):
                names = ", ".join(sorted(excluded_names))
                result.notices.append(f"Not searched (excluded in Settings; use search_mail): the mail of {names}")
        return result

    def update_index(self, context: Context) -> tuple[list[str], bool]:
        """Update everything, and retry unreadable files. Return coverage notices, and whether all mail was read."""
        scope = self._access.get_indexed_scope()
        self.updater.check_integrity()
        file_notices = self.updater.update_files(scope, scope.roots, context, retries_skipped=True)
        mail_notices, is_complete = self.updater.update_mail(context)
        return [*file_notices, *mail_notices], is_complete

    def _search_index(
        self,
        index: SearchIndex,
        scope: DirectoryScope,
        targets: Sequence[str],
        request: SearchRequest,
        context: Context,
    ) -> SearchResult:
        indexer_state = self._get_indexer_state()
        timeout_seconds = BUSY_CATCH_UP_TIMEOUT_SECONDS if indexer_state.is_busy else CATCH_UP_TIMEOUT_SECONDS
        if not request.is_incremental:
            self.updater.purge_revoked(index, scope)
        mail_sources: list[SearchSource] = []
        if request.includes_mail and (accounts := self.updater.list_accounts()):
            mail_context = _add_deadline(context, 2 * timeout_seconds)
            mail_sources.append(MailSource(index, self.updater.id_registry, accounts, mail_context))

        def run_search(is_watched: bool) -> SearchResult:
            file_source = FileSource(
                index,
                self._kit.paths,
                scope,
                targets,
                _add_deadline(context, timeout_seconds),
                preferred_directories=self._access.list_preferred_directories(request.chat_id),
                is_watched=is_watched,
            )
            return search_sources(index, [file_source, *mail_sources], request, context.stopped)

        is_watched = (
            all(is_within_any(target, indexer_state.watched_roots) for target in targets)
            and index.catalog.count_documents() >= MIN_WATCHED_DOCUMENT_COUNT
        )
        result = run_search(is_watched)
        # A watcher can miss changes, as on a network drive, so "no matches" is confirmed by a scan.
        return run_search(False) if is_watched and not result.hits and not request.is_incremental else result

    def _search_unindexed_path(self, request: SearchRequest, context: Context) -> SearchResult:
        """Search `request.path` with a temporary index, because the persistent one must not hold its text."""

        def search_index(index: SearchIndex) -> SearchResult:
            scope = DirectoryScope((request.path,))
            # No work is kept for a later search, so there is no deadline.
            source = FileSource(index, self._kit.paths, scope, scope.roots, context)
            return search_sources(index, [source], request, context.stopped)

        with TemporaryDirectory(prefix=TEMPORARY_INDEX_PREFIX, dir=self._kit.data_directory) as directory:
            return run_with_index(Path(directory, INDEX_DIRECTORY_NAME), search_index)


def _add_deadline(context: Context, timeout_seconds: float) -> Context:
    return replace(context, stopped=DeadlineEvent(context.stopped, timeout_seconds))


def _is_indexed(path: str, scope: DirectoryScope) -> bool:
    # With the trailing separator, a directory's own name is checked too.
    checked_path = os.path.join(path, "") if os.path.isdir(path) else path
    return scope.contains_path(path) and not is_below_skipped_directory(checked_path, scope)

"""Compares directory trees with the catalog, and indexes the files that differ."""

import os
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from desktop.agent.approval.policy import is_within_any
from desktop.agent.tool import Context, ToolCancelledError, ToolError
from desktop.tools.disk.globs import Glob
from desktop.tools.disk.paths import Paths, is_secret_name
from desktop.tools.disk.progress import ProgressReporter
from desktop.tools.disk.walk import VCS_DIRECTORY_NAMES, DirectoryWalker
from desktop.tools.documents.formats import get_kind_by_name
from desktop.tools.search.catalog import (
    FILE_KEY_PREFIX,
    Document,
    build_directory_prefix,
    build_file_key,
    build_file_signature,
    parse_file_key,
)
from desktop.tools.search.extraction import load_file_document
from desktop.tools.search.index import SearchIndex
from desktop.tools.search.scope import DirectoryScope

_GENERATED_DIRECTORY_NAMES = frozenset({"node_modules", "__pycache__", "site-packages"})
_SKIPPED_DIRECTORY_REASON = "hidden or generated folders, which search_files can search"
_UNREADABLE_DIRECTORY_REASON = "folders that cannot be opened"
_BATCH_INTERVAL_SECONDS = 0.5  # bounds the work that a kill loses
_BATCH_CHARACTERS = 20_000_000
_THREAD_COUNT = min(4, os.cpu_count() or 1)


class FileSync:
    """One update of the index's files: call `scan_path` for each tree, then `index_stale_files`."""

    def __init__(self, index: SearchIndex, paths: Paths, scope: DirectoryScope, context: Context) -> None:
        self._index = index
        self._paths = paths
        self._scope = scope
        self._context = context
        self._walker = DirectoryWalker(paths, ProgressReporter(context, "Files checked"))
        self.stale_files: dict[str, os.stat_result] = {}  # new or changed, and not indexed yet

    def purge_revoked_files(self) -> None:
        """Remove every file that is outside the scope."""
        catalog = self._index.catalog
        scope_state = [list(self._scope.roots), list(self._scope.excluded)]
        if catalog.get_state("file_scope") != scope_state:
            keys = catalog.get_signatures(FILE_KEY_PREFIX)
            self._index.purge_documents([key for key in keys if not self._scope.contains_path(parse_file_key(key))])
            catalog.set_state("file_scope", scope_state)

    def scan_path(self, path: str, *, retries_skipped: bool = False) -> None:
        """Add the new and changed files at or below `path` to `stale_files`, and delete the entries of missing ones.

        With `retries_skipped`, a file that could not be read completely counts as changed.
        """
        catalog = self._index.catalog
        signatures = catalog.get_signatures(build_directory_prefix(path))
        if document := catalog.get_document_by_key(build_file_key(path)):
            signatures[document.key] = document.signature
        retried_keys = catalog.get_skip_reasons(build_directory_prefix(path)) if retries_skipped else {}
        skipped_directories = []
        for entry_path, status in self._walk_path(path):
            key = build_file_key(entry_path)
            stored_signature = signatures.pop(key, None)
            if isinstance(status, str):
                if stored_signature != status:
                    skipped_directories.append(Document(key, status, skip_reason=status))
            elif stored_signature != build_file_signature(status) or key in retried_keys:
                self.stale_files[entry_path] = status
        catalog.delete_documents(list(signatures))
        if skipped_directories:
            catalog.put_documents(skipped_directories)

    def index_stale_files(self) -> None:
        """Index `stale_files`, newest first, and images last because OCR is slow. Finished files survive a stop."""
        ordered_paths = sorted(
            self.stale_files, key=lambda path: (get_kind_by_name(path) == "image", -self.stale_files[path].st_mtime)
        )
        progress = ProgressReporter(self._context, "Files indexed", len(ordered_paths))
        batch: list[Document] = []
        batch_characters = 0
        batch_deadline = time.monotonic() + _BATCH_INTERVAL_SECONDS
        try:
            for document in self._load_documents(ordered_paths):
                batch.append(document)
                batch_characters += len(document.text)
                if time.monotonic() > batch_deadline or batch_characters > _BATCH_CHARACTERS:
                    self._store_batch(batch)
                    batch, batch_characters = [], 0
                    batch_deadline = time.monotonic() + _BATCH_INTERVAL_SECONDS
                progress.report_progress(1)
        except ToolCancelledError:
            self._store_batch(batch)
            raise
        self._store_batch(batch)

    def _store_batch(self, documents: list[Document]) -> None:
        if documents:
            catalog = self._index.catalog
            # Another process may have purged with a narrower scope since this update began. Force a new check.
            if catalog.get_state("file_scope") != [list(self._scope.roots), list(self._scope.excluded)]:
                catalog.set_state("file_scope", None)
            self._index.store_documents(documents)
        for document in documents:
            del self.stale_files[parse_file_key(document.key)]

    def _load_documents(self, ordered_paths: Iterable[str]) -> Iterator[Document]:
        """Parse documents concurrently in worker processes. Plain text is read inline, which is faster."""
        futures: deque[Future[Document]] = deque()
        with ThreadPoolExecutor(_THREAD_COUNT) as executor:
            for path in ordered_paths:
                arguments = (self._paths, path, self.stale_files[path], self._context.stopped)
                if get_kind_by_name(path) == "text":
                    yield load_file_document(*arguments)
                else:
                    futures.append(executor.submit(load_file_document, *arguments))
                while futures and (futures[0].done() or len(futures) > 4 * _THREAD_COUNT):
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()

    def _walk_path(self, path: str) -> Iterator[tuple[str, os.stat_result | str]]:
        """Yield each indexable file at or below `path` with its status, and each skipped directory with the reason."""
        if not self._is_reachable(path):
            return
        pending_directories = []
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                pending_directories.append(path)
            elif stat.S_ISREG(status.st_mode) and not is_secret_name(path):
                yield path, status
        glob = Glob.from_pattern("**", include_hidden=True)
        while pending_directories:
            directory = pending_directories.pop()
            if is_within_any(directory, self._scope.excluded):
                continue
            if directory not in self._scope.roots and is_skipped_directory_name(name := os.path.basename(directory)):
                if name not in VCS_DIRECTORY_NAMES:
                    yield directory, _SKIPPED_DIRECTORY_REASON
                continue
            try:
                _, entries = next(self._walker.walk_directories(directory, glob))
            except OSError, ToolError:
                yield directory, _UNREADABLE_DIRECTORY_REASON
                continue
            self._walker.progress.report_progress(len(entries))
            for entry in entries:
                if entry.is_file(follow_symlinks=False):
                    if not is_secret_name(entry.name) and entry.path not in self._scope.excluded:
                        with suppress(FileNotFoundError, PermissionError):
                            yield entry.path, entry.stat(follow_symlinks=False)
                elif entry.is_dir(follow_symlinks=False) and not entry.is_junction():
                    pending_directories.append(entry.path)

    def _is_reachable(self, path: str) -> bool:
        """Return whether a walk from the scope's roots would visit `path`."""
        return (
            self._scope.contains_path(path)
            and not is_below_skipped_directory(path, self._scope)
            and not self._paths.get_protection_reason(path)
            and os.path.realpath(path) == path
        )


def is_skipped_directory_name(name: str) -> bool:
    return name.startswith(".") or name in _GENERATED_DIRECTORY_NAMES


def is_below_skipped_directory(path: str, scope: DirectoryScope) -> bool:
    """Return whether a hidden or generated directory lies between `path` and its root in `scope`."""
    return any(
        any(map(is_skipped_directory_name, path[len(root) :].split(os.sep)[:-1]))
        for root in scope.roots
        if is_within_any(path, [root])
    )

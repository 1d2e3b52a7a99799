"""Opens the index, keeps its two halves consistent, and rebuilds it if it is corrupt."""

import logging
import shutil
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

lazy from filelock import FileLock

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_count, format_size
from desktop.tools.documents.ocr.cache import clear_cache
from desktop.tools.search.catalog import (
    CATALOG_FILE_NAME,
    FILE_KEY_PREFIX,
    MAIL_KEY_PREFIX,
    Catalog,
    Document,
    IndexCorruptError,
)
from desktop.tools.search.inverted_index import InvertedIndex

_COMMIT_INTERVAL_SECONDS = 10  # during a long update, so that its first documents can be found
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

logger = logging.getLogger(__name__)


class SearchIndex:
    """An open index. Change `catalog`, then call `commit_changes` to make the changes searchable."""

    def __init__(self, directory: Path) -> None:
        self._lock = _create_write_lock(directory)
        self._terms_directory = directory / "terms"
        self._next_commit_time = time.monotonic() + _COMMIT_INTERVAL_SECONDS
        with self._lock:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.catalog = Catalog(directory)
            try:
                self.inverted_index = InvertedIndex(self._terms_directory)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self.catalog.close()

    def store_documents(self, documents: Sequence[Document]) -> None:
        self.catalog.put_documents(documents)
        if time.monotonic() > self._next_commit_time:
            self.commit_changes()
            self._next_commit_time = time.monotonic() + _COMMIT_INTERVAL_SECONDS

    def check_integrity(self) -> None:
        """Read all files, and raise IndexCorruptError if one is damaged."""
        self.catalog.check_integrity()
        with self._lock:
            self.inverted_index.verify_checksums()

    def commit_changes(self) -> None:
        """Apply the catalog's pending changes to the inverted index. Repeating this after a crash is harmless."""
        catalog = self.catalog
        with self._lock:
            must_rebuild = bool(catalog.get_state("must_rebuild"))
            expected_count = catalog.count_documents()
            last_sequence, ids = catalog.get_pending_ids()
            if not ids and self.inverted_index.count_documents() != expected_count:
                must_rebuild = True
            if not ids and not must_rebuild:
                return
            changes = (
                (document_id, catalog.get_document(document_id))
                for document_id in (catalog.list_ids() if must_rebuild else ids)
            )
            self.inverted_index.update_documents(changes, clear=must_rebuild)
            catalog.clear_pending_ids(last_sequence)
            if must_rebuild:
                catalog.set_state("must_rebuild", False)
                catalog.truncate_log()
            else:
                self._rebuild_if_incomplete()

    def purge_documents(self, keys: Sequence[bytes]) -> None:
        """Delete `keys` and leave none of their text on disk. An ordinary deletion only marks terms as deleted."""
        if keys:
            with self._lock:
                self.catalog.set_state("must_rebuild", True)
                self.catalog.delete_documents(keys)
                self.commit_changes()
            clear_cache()  # The OCR cache is keyed by content, so the entries for `keys` cannot be selected.

    def _rebuild_if_incomplete(self) -> None:
        """Recover from lost segment files. Changes by another process in the meantime defer the check."""
        expected_count = self.catalog.count_documents()
        if not self.catalog.get_pending_ids()[1] and self.inverted_index.count_documents() != expected_count:
            self.catalog.set_state("must_rebuild", True)
            self.commit_changes()


def run_with_index[T](directory: Path, operation: Callable[[SearchIndex], T]) -> T:
    """Return `operation(index)`. If the index is corrupt, delete it and call `operation` again with an empty one."""

    def run_operation() -> T:
        try:
            with closing(SearchIndex(directory)) as index:
                return operation(index)
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _CORRUPTION_CODES:
                raise IndexCorruptError(str(error)) from error
            raise ToolError(f"The search index cannot be used ({error}). Check the disk's space.") from None

    try:
        return run_operation()
    except IndexCorruptError as error:
        logger.warning("Rebuilding the corrupt search index: %s", error)
    delete_index(directory)
    return run_operation()


def delete_index(directory: Path) -> None:
    with _create_write_lock(directory), suppress(FileNotFoundError):
        shutil.rmtree(directory)


def describe_index(directory: Path) -> str:
    """Return the index's document counts and size as a sentence. This neither creates nor repairs the index."""
    if not (directory / CATALOG_FILE_NAME).exists():
        return "There is no index yet."
    try:
        with closing(Catalog(directory)) as catalog:
            file_count, mail_count = map(catalog.count_searchable_documents, (FILE_KEY_PREFIX, MAIL_KEY_PREFIX))
    except sqlite3.DatabaseError, IndexCorruptError:
        return "The index cannot be read. The next search rebuilds it."
    size_bytes = 0
    for path in directory.rglob("*.*"):
        with suppress(FileNotFoundError):  # a merge deletes segment files
            size_bytes += path.stat().st_size
    contents = format_count(file_count, "file")
    if mail_count:
        contents += f" and {format_count(mail_count, 'mail or attachment', 'mails or attachments')}"
    return f"The index holds {contents}, and takes {format_size(size_bytes)}."


def _create_write_lock(directory: Path) -> FileLock:
    return FileLock(directory.with_suffix(".lock"))

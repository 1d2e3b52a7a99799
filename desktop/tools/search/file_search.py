"""Searches the index's files, and verifies each hit against the disk and the current grants."""

import os
from collections.abc import Sequence

from desktop.agent.approval.policy import is_within_any
from desktop.agent.tool import Context
from desktop.tools.disk.paths import Paths
from desktop.tools.search.catalog import (
    Document,
    build_directory_prefix,
    build_file_key,
    build_file_signature,
    parse_file_key,
)
from desktop.tools.search.coverage import format_coverage_notices
from desktop.tools.search.file_sync import FileSync
from desktop.tools.search.index import SearchIndex
from desktop.tools.search.request import SearchHit
from desktop.tools.search.scope import DirectoryScope

PREFERRED_SCORE_FACTOR = 1.5


class FileSource:
    """The files at or below `targets`, as one source of a search."""

    def __init__(
        self,
        index: SearchIndex,
        paths: Paths,
        scope: DirectoryScope,
        targets: Sequence[str],
        context: Context,
        *,
        preferred_directories: Sequence[str] = (),
        is_watched: bool = False,
    ) -> None:
        """`scope` is all that `index` may hold. If `is_watched` is true, the background indexer keeps it current."""
        self._index = index
        self._paths = paths
        self._scope = scope
        self._targets = targets
        self._preferred_directories = preferred_directories
        self._sync = FileSync(index, paths, scope, context)
        self._unscanned_paths = [] if is_watched else list(targets)
        self.key_prefixes = [build_file_key(target) for target in targets]
        self.preferred_prefixes = [
            build_file_key(path) for path in preferred_directories if is_within_any(path, targets)
        ]

    def update_index(self) -> None:
        while self._unscanned_paths:
            self._sync.scan_path(self._unscanned_paths[-1])
            self._unscanned_paths.pop()
        self._sync.index_stale_files()

    def verify_documents(self, documents: Sequence[Document]) -> list[Document]:
        """Return those of `documents` that are readable and unchanged. `update_index` then rescans the others."""
        verified_documents = []
        for document in documents:
            path = parse_file_key(document.key)
            if self._is_readable(path) and _get_current_signature(path) == document.signature:
                verified_documents.append(document)
            else:
                self._unscanned_paths.append(path)
        return verified_documents

    def build_hit(self, document: Document, score: float, location: str, passage: str) -> SearchHit:
        path = parse_file_key(document.key)
        return SearchHit(
            score=score * (PREFERRED_SCORE_FACTOR if is_within_any(path, self._preferred_directories) else 1),
            name=document.name,
            timestamp=document.timestamp,
            location=location,
            passage=passage,
            path=path,
        )

    def list_notices(self) -> list[str]:
        catalog = self._index.catalog
        reasons: dict[str, str] = {}
        for target in self._targets:
            skip_reasons = catalog.get_skip_reasons(build_directory_prefix(target))
            if (document := catalog.get_document_by_key(build_file_key(target))) and document.skip_reason:
                skip_reasons[document.key] = document.skip_reason
            reasons |= {parse_file_key(key): reason for key, reason in skip_reasons.items()}
        reasons |= dict.fromkeys([*self._unscanned_paths, *self._sync.stale_files], "not indexed yet; search again")
        reasons |= {path: "missing or not connected" for path in self._targets if not os.path.exists(path)}
        return format_coverage_notices(self._paths, reasons)

    def _is_readable(self, path: str) -> bool:
        return (
            is_within_any(path, self._targets)
            and self._scope.contains_path(path)
            and not self._paths.get_protection_reason(path)
            and os.path.realpath(path) == path
        )


def _get_current_signature(path: str) -> str | None:
    try:
        return build_file_signature(os.lstat(path))
    except OSError:
        return None

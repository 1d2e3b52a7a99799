"""Runs one query over the sources of an open index."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from desktop.agent.tool import ToolCancelledError
from desktop.tools.search.catalog import Document
from desktop.tools.search.index import SearchIndex
from desktop.tools.search.inverted_index import IndexFilter
from desktop.tools.search.passages import PassageFinder
from desktop.tools.search.request import EXTENSIONS_BY_KIND, SearchHit, SearchRequest, SearchResult
from desktop.tools.search.terms import split_query

_CANDIDATES_PER_HIT = 2  # spare candidates replace duplicates and hits that fail verification
_MAX_QUERY_ATTEMPTS = 3


class SearchSource(Protocol):
    """A set of documents whose originals can change: files or mail."""

    key_prefixes: list[bytes]
    preferred_prefixes: list[bytes]  # within `key_prefixes`; `build_hit` raises the scores of these documents

    def update_index(self) -> None: ...

    def verify_documents(self, documents: Sequence[Document]) -> list[Document]: ...

    def build_hit(self, document: Document, score: float, location: str, passage: str) -> SearchHit: ...

    def list_notices(self) -> list[str]: ...


class DeadlineEvent(threading.Event):
    """A stop event whose `is_set` is true once `parent` is set or `timeout_seconds` have passed."""

    def __init__(self, parent: threading.Event, timeout_seconds: float) -> None:
        super().__init__()
        self._parent = parent
        self._deadline = time.monotonic() + timeout_seconds

    def is_set(self) -> bool:
        return self._parent.is_set() or time.monotonic() > self._deadline


def search_sources(
    index: SearchIndex, sources: Sequence[SearchSource], request: SearchRequest, stopped: threading.Event
) -> SearchResult:
    """Update `sources` until their deadline, and return the verified hits. Stale hits cause another attempt."""
    for _ in range(_MAX_QUERY_ATTEMPTS):
        if not request.is_incremental:
            for source in sources:
                with suppress(ToolCancelledError):  # after the deadline, `list_notices` reports what is left
                    source.update_index()
            if stopped.is_set():
                raise ToolCancelledError("The user pressed Stop.")
            index.commit_changes()
        result, has_stale_hits = _run_query(index, sources, request)
        if not has_stale_hits or request.is_incremental:
            break
    if not request.is_incremental:
        result.notices += [notice for source in sources for notice in source.list_notices()]
    return result


def _run_query(
    index: SearchIndex, sources: Sequence[SearchSource], request: SearchRequest
) -> tuple[SearchResult, bool]:
    """Return the verified hits, and whether any candidate failed verification."""
    inverted_index = index.inverted_index
    query_words = split_query(request.query)
    words = [
        inverted_index.expand_word(word, is_prefix=request.is_incremental and word == query_words[-1])
        for word in query_words
    ]
    index_filter = IndexFilter(
        [prefix for source in sources for prefix in source.key_prefixes],
        EXTENSIONS_BY_KIND[request.kind],
        request.min_timestamp,
        request.max_timestamp,
    )
    candidate_filters = [index_filter]
    if preferred_prefixes := [prefix for source in sources for prefix in source.preferred_prefixes]:
        candidate_filters.append(replace(index_filter, key_prefixes=preferred_prefixes))
    candidates = [
        candidate
        for candidate_filter in candidate_filters
        for candidate in inverted_index.search_documents(
            words, candidate_filter, request.limit * _CANDIDATES_PER_HIT, requires_all_words=request.is_incremental
        )
    ]
    scores = {
        document: score for score, document_id in candidates if (document := index.catalog.get_document(document_id))
    }
    passage_finder = PassageFinder(words)
    hits = []
    for source in sources:
        documents = [document for document in scores if document.key.startswith(tuple(source.key_prefixes))]
        for document in source.verify_documents(documents):
            location, passage = passage_finder.find_passage(document.text, document.extension)
            hits.append(source.build_hit(document, scores[document], location, passage))
    best_hits: dict[str, SearchHit] = {}  # a mail and its attachments count as one hit
    for hit in sorted(hits, key=lambda hit: (-hit.score, -hit.timestamp)):
        best_hits.setdefault(hit.path or hit.mail_id, hit)
    result = SearchResult(list(best_hits.values())[: request.limit])
    if hits and not inverted_index.search_documents(words, index_filter, 1, requires_all_words=True):
        result.notices.append("Each hit has only some of the words.")
    return result, len(hits) < len(scores)

"""The tantivy half of the index, which ranks documents with BM25. It stores terms and ids, but no text."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy import tantivy
lazy from tantivy import Occur, Query

from desktop.agent.tool import ToolError
from desktop.tools.documents.base.markup import SCAN_NOTICE_PATTERN
from desktop.tools.search.catalog import FILE_KEY_PREFIX, Document, IndexCorruptError
from desktop.tools.search.terms import get_index_analyzer, prepare_name, prepare_text, stem_word

_FIELD_WEIGHTS = frozendict({"text": 1.0, "name": 1.0, "label": 0.3})
_WRITER_HEAP_BYTES = 50_000_000
# The index stems Latin script as English, so inflections in these languages are matched by expanding the query.
_EXPANSION_LANGUAGES = (
    "german",
    "french",
    "spanish",
    "italian",
    "portuguese",
    "dutch",
    "swedish",
    "finnish",
    "turkish",
)
_EXPANSION_WEIGHT = 0.3
_MIN_EXPANSION_STEM_LENGTH = 4
_MAX_EXPANSION_CANDIDATES = 30
_COMPLETION_WEIGHT = 0.7


@dataclass(frozen=True)
class IndexFilter:
    """Restricts a query to the documents whose key equals or is below one of `key_prefixes`."""

    key_prefixes: Sequence[bytes]
    extensions: Sequence[str] = ()
    min_timestamp: int | None = None
    max_timestamp: int | None = None


type TermWeights = dict[str, float]  # the index terms that one query word matches


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert tantivy's errors, which are all ValueError or a Rust panic."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, ValueError) and type(error).__name__ != "PanicException":
            raise
        if any(cause in str(error) for cause in ("StorageFull", "No space left", "PermissionDenied", "LockBusy")):
            raise ToolError(f"The search index cannot be written ({error}). Check the disk's space.") from None
        raise IndexCorruptError(str(error)) from error


class InvertedIndex:
    """An open tantivy index. The caller must hold the index's write lock to create or update it."""

    def __init__(self, directory: Path) -> None:
        builder = tantivy.SchemaBuilder()
        builder.add_integer_field("id", indexed=True, fast=True)
        builder.add_integer_field("timestamp", fast=True)
        builder.add_text_field("filter", tokenizer_name="raw", index_option="basic")
        for field_name in _FIELD_WEIGHTS:
            builder.add_text_field(field_name, tokenizer_name="stems", index_option="freq")
        self._schema = builder.build()
        self._directory = directory
        directory.mkdir(exist_ok=True)
        with _translate_errors():
            self._index = tantivy.Index(self._schema, str(directory))
            self._index.config_reader("manual")
            self._index.register_tokenizer("stems", get_index_analyzer())

    def count_documents(self) -> int:
        with _translate_errors():
            self._index.reload()
            return self._index.searcher().num_docs

    def verify_checksums(self) -> None:
        """Raise IndexCorruptError if a segment file's CRC-32 is wrong. Opening an index does not check this."""
        with _translate_errors():
            for segment in json.loads((self._directory / "meta.json").read_bytes())["segments"]:
                for path in self._directory.glob(f"{segment['segment_id'].replace('-', '')}.*"):
                    # WORKAROUND: the bindings lack `validate_checksum`. A file ends with JSON, its length and a magic.
                    data = memoryview(path.read_bytes())
                    footer_start = -8 - int.from_bytes(data[-8:-4], "little")
                    if json.loads(bytes(data[footer_start:-8]))["crc"] != zlib.crc32(data[:footer_start]):
                        raise IndexCorruptError(f"{path.name} has the wrong checksum.")

    def update_documents(self, changes: Iterable[tuple[int, Document | None]], *, clear: bool = False) -> None:
        """Replace each id's entry in one commit, or delete it if its document is None. `clear` deletes all first."""
        with _translate_errors():
            writer = self._index.writer(_WRITER_HEAP_BYTES, 1)
            try:
                if clear:
                    writer.delete_all_documents()
                for document_id, document in changes:
                    if not clear:
                        writer.delete_documents_by_query(Query.term_query(self._schema, "id", document_id))
                    if document:
                        writer.add_document(_build_entry(document_id, document))
                writer.commit()
                self._index.reload()  # releases the old segments, so that their files can be deleted
                writer.garbage_collect_files()
            finally:
                writer.wait_merging_threads()
            self._index.reload()

    def expand_word(self, word: str, *, is_prefix: bool = False) -> TermWeights:
        """Return the terms that match the folded `word`. With `is_prefix`, include the terms that start with it."""
        weights: TermWeights = {}
        with _translate_errors():
            searcher = self._index.searcher()

            def list_terms(prefix: str) -> set[str]:
                return {
                    term
                    for field_name in ("text", "name")
                    for term, _ in searcher.terms_with_prefix(field_name, prefix, limit=_MAX_EXPANSION_CANDIDATES)
                }

            stems = {language: stem_word(word, language) for language in _EXPANSION_LANGUAGES if word.isalpha()}
            candidates = {
                stem: list_terms(stem) for stem in {*stems.values()} if len(stem) >= _MIN_EXPANSION_STEM_LENGTH
            }
            for language, stem in stems.items():
                for term in candidates.get(stem, ()):
                    if term == stem or stem_word(term, language) == stem:
                        weights[term] = _EXPANSION_WEIGHT
            if is_prefix:
                weights |= dict.fromkeys(list_terms(word), _COMPLETION_WEIGHT)
        return weights | {stem_word(word): 1.0}

    def search_documents(
        self,
        words: Sequence[TermWeights],
        index_filter: IndexFilter,
        limit: int,
        *,
        requires_all_words: bool = False,
    ) -> list[tuple[float, int]]:
        """Return the score and id of up to `limit` documents that match `words`, best first."""
        with _translate_errors():
            word_queries = list(map(self._build_word_query, words))
            word_query = Query.boolean_query([(Occur.Must, query) for query in word_queries])
            if not requires_all_words:
                # A document with every word scores twice, so that a short one with one word seldom outranks it.
                word_query = Query.boolean_query([(Occur.Should, query) for query in (word_query, *word_queries)])
            filter_query = Query.const_score_query(self._build_filter_query(index_filter), 0)
            searcher = self._index.searcher()
            query = Query.boolean_query([(Occur.Must, word_query), (Occur.Must, filter_query)])
            hits = searcher.search(query, limit, count=False).hits
            ids = searcher.fast_field_values("id", [address for _, address in hits])
        return [(score, int(document_id or 0)) for (score, _), document_id in zip(hits, ids, strict=True)]

    def _build_word_query(self, weights: TermWeights) -> Query:
        def build_field_query(field_name: str, field_weight: float) -> Query:
            return Query.disjunction_max_query(
                [
                    Query.boost_query(Query.term_query(self._schema, field_name, term, "freq"), weight * field_weight)
                    for term, weight in weights.items()
                ]
            )

        # The best field counts in full and the others in part, so that a title that the text repeats is not doubled.
        return Query.disjunction_max_query([build_field_query(*item) for item in _FIELD_WEIGHTS.items()], 0.5)

    def _build_filter_query(self, index_filter: IndexFilter) -> Query:
        queries = [Query.term_set_query(self._schema, "filter", list(map(_hash_prefix, index_filter.key_prefixes)))]
        if index_filter.extensions:
            queries.append(Query.term_set_query(self._schema, "filter", list(index_filter.extensions)))
        bounds = (index_filter.min_timestamp, index_filter.max_timestamp)
        if bounds != (None, None):
            queries.append(Query.range_query(self._schema, "timestamp", tantivy.FieldType.Integer, *bounds))
        return Query.boolean_query([(Occur.Must, query) for query in queries])


def _build_entry(document_id: int, document: Document) -> tantivy.Document:
    entry = tantivy.Document()
    entry.add_integer("id", document_id)
    entry.add_integer("timestamp", document.timestamp)
    if document.name:
        separator = os.sep.encode() if document.key.startswith(FILE_KEY_PREFIX) else b"\0"
        components = document.key.split(separator)
        for count in range(1, len(components) + 1):
            entry.add_text("filter", _hash_prefix(separator.join(components[:count])))
        entry.add_text("filter", document.extension)
        entry.add_text("name", prepare_name(document.name))
        entry.add_text("label", prepare_name(document.label))
        entry.add_text("text", prepare_text(SCAN_NOTICE_PATTERN.sub("", document.text)))
    return entry


def _hash_prefix(key_prefix: bytes) -> str:
    """Return a term for `key_prefix`, which may not be valid UTF-8. A trailing separator is ignored."""
    return hashlib.blake2b(key_prefix.rstrip(os.sep.encode() + b"\0"), digest_size=8).hexdigest()

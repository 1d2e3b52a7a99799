"""The input and output of a document search."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from desktop.tools.documents.base.file_types import SPREADSHEET_EXTENSIONS, WORD_EXTENSIONS

type DocumentKind = Literal["", "pdf", "word", "spreadsheet", "slides", "image", "text"]

EXTENSIONS_BY_KIND: frozendict[str, Sequence[str]] = frozendict(
    {
        "": (),
        "pdf": (".pdf",),
        "word": (*WORD_EXTENSIONS, ".doc", ".odt", ".rtf", ".pages"),
        "spreadsheet": (*SPREADSHEET_EXTENSIONS, ".csv", ".tsv", ".numbers"),
        "slides": (".pptx", ".pptm", ".ppsx", ".ppt", ".pps", ".odp"),
        "image": (".png", ".jpg", ".jpeg", ".jfif", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".heic"),
        "text": (".txt", ".md", ".markdown", ".rst", ".html", ".htm", ".log"),
    }
)


@dataclass(frozen=True, kw_only=True)
class SearchRequest:
    query: str
    chat_id: str | None = None  # selects the readable and the preferred directories
    path: str = ""  # a resolved path that the caller may read; empty for all readable directories
    includes_files: bool = True
    includes_mail: bool = True
    kind: DocumentKind = ""
    min_timestamp: int | None = None
    max_timestamp: int | None = None
    limit: int = 10
    # For search as you type: every word is required, the last may be incomplete, and the index is not updated.
    is_incremental: bool = False


@dataclass(frozen=True, kw_only=True)
class SearchHit:
    score: float
    name: str  # the file name or subject
    timestamp: int
    location: str  # such as "page 3"; may be empty
    passage: str
    path: str = ""  # set for a file
    mail_id: str = ""  # set for a mail or an attachment
    sender: str = ""
    attachment_name: str = ""


@dataclass
class SearchResult:
    hits: list[SearchHit] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # what the search did not cover

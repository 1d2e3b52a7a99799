"""Read access to the text that the index has already extracted, so that `search_files` need not parse a file again."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from desktop.tools.search.catalog import (
    CATALOG_FILE_NAME,
    Catalog,
    IndexCorruptError,
    build_file_key,
    build_file_signature,
)
from desktop.tools.search.settings import INDEX_DIRECTORY_NAME


def get_indexed_text(data_directory: Path, path: str, stat_result: os.stat_result) -> str | None:
    """Return the whole text of `path` if the index has it for the version in `stat_result`, and otherwise None."""
    directory = data_directory / INDEX_DIRECTORY_NAME
    if (directory / CATALOG_FILE_NAME).exists():
        with suppress(sqlite3.DatabaseError, IndexCorruptError), closing(Catalog(directory)) as catalog:
            document = catalog.get_document_by_key(build_file_key(path))
            is_complete = document and document.name and not document.skip_reason
            if document and is_complete and document.signature == build_file_signature(stat_result):
                return document.text
    return None

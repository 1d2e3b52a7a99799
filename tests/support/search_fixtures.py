"""Helpers that inspect the search index on disk."""

import sqlite3
import zlib
from contextlib import closing


def get_index_directory(harness):
    return harness.assistant.data_directory / "index"


def read_index_bytes(harness):
    """Return the bytes of every index file, and the decompressed texts."""
    directory = get_index_directory(harness)
    with closing(sqlite3.connect(directory / "catalog.db")) as connection:
        texts = [zlib.decompress(text) for (text,) in connection.execute("SELECT text FROM texts")]
    return b"".join([*texts, *(path.read_bytes() for path in directory.rglob("*") if path.is_file())])

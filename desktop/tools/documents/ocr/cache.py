"""Recognised text, stored by the hash of the file's content. Each entry is a file, so processes need no lock."""

import json
import os
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import astuple
from functools import cache
from pathlib import Path

from desktop.common.directories import get_app_directories
from desktop.tools.documents.ocr.result import RecognizedText

MAX_UNUSED_SECONDS = 90 * 24 * 3600


def load_cached_text(key: str) -> RecognizedText | None:
    """Return the entry for `key`, or None if it is missing or corrupt."""
    path = _get_cache_directory() / key
    try:
        os.utime(path)
        return RecognizedText(*json.loads(path.read_bytes()))
    except OSError, ValueError, TypeError:
        return None


def store_cached_text(key: str, result: RecognizedText) -> None:
    """Store `result`. A full or read-only disk only means that the page is recognised again."""
    directory = _get_cache_directory()
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=directory, delete=False) as file:
            json.dump(astuple(result), file)
        os.replace(file.name, directory / key)
        _delete_expired_entries(directory)


def clear_cache() -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(_get_cache_directory())


@cache  # once per process
def _delete_expired_entries(directory: Path) -> None:
    for path in directory.iterdir():
        if path.stat().st_mtime < time.time() - MAX_UNUSED_SECONDS:
            path.unlink()


def _get_cache_directory() -> Path:
    return get_app_directories()[1] / "ocr" / "cache"

"""A small rotating log. It records where errors occurred, and never a secret or the text of a message."""

import logging
import traceback
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from desktop.common.directories import get_app_directories


class _RedactingFormatter(logging.Formatter):
    """Omits arguments, exception messages and other libraries' messages, which can all contain user data."""

    def format(self, record: logging.LogRecord) -> str:
        message = record.msg if record.name.startswith("desktop.") else f"at {record.module}:{record.lineno}"
        lines = [f"{self.formatTime(record)} {record.levelname} {record.name} {message}"]
        if record.exc_info and record.exc_info[0]:
            frames = traceback.extract_tb(record.exc_info[2])
            lines += [f"  {frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
            lines.append(f"  {record.exc_info[0].__name__}")
        return "\n".join(lines)


def get_log_path() -> Path:
    return get_app_directories()[1] / "sayso.log"


def configure_logging() -> None:
    with suppress(OSError):  # the store reports an unusable data directory
        get_log_path().parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        handler = RotatingFileHandler(get_log_path(), maxBytes=500_000, backupCount=2, encoding="utf-8", delay=True)
        handler.setFormatter(_RedactingFormatter())
        logging.raiseExceptions = False  # a full disk must not make logging print the record instead
        logging.basicConfig(handlers=[handler], level=logging.WARNING)

"""Converts call ids and tool names from one provider to a form that every provider accepts."""

import hashlib
import re
from functools import lru_cache

_PORTABLE_ID_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@lru_cache(maxsize=4096)
def shorten_call_id(call_id: str) -> str:
    """Return an id of nine letters or digits, the only format that Mistral's models accept."""
    return (
        call_id
        if len(call_id) == 9 and call_id.isalnum() and call_id.isascii()
        else hashlib.sha256(call_id.encode()).hexdigest()[:9]
    )


def sanitize_call_id(call_id: str) -> str:
    return call_id if _PORTABLE_ID_PATTERN.fullmatch(call_id) else shorten_call_id(call_id)


def sanitize_tool_name(name: str) -> str:
    """Return `name` in a form that requests accept. A model may call a nonexistent tool with an invalid name."""
    return name if _PORTABLE_ID_PATTERN.fullmatch(name) else re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "unnamed"

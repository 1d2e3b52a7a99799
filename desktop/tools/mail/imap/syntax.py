"""The parts of IMAP syntax that imaplib leaves to the caller.

IMAPClient also has a parser, but it reads one character at a time, which takes longer than the server's response.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

FetchResult = dict[bytes, Any]

_TOKEN_PATTERN = re.compile(rb'[()]|"[^"\\]*(?:\\.[^"\\]*)*"|BODY\[[^\]]*\][^\s()]*|[^\s()"]+', re.IGNORECASE)
_ESCAPE_PATTERN = re.compile(rb"\\(.)")


class ImapLiteral(bytes):
    """Non-ASCII text, which is sent as a length-prefixed literal."""


ImapArgument = str | ImapLiteral


def quote_string(text: str) -> ImapArgument:
    """Encode `text` as a single argument, replacing control characters with spaces."""
    text = re.sub(r"[\x00-\x1f\x7f]", " ", text)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' if text.isascii() else ImapLiteral(text.encode())


def build_or_criteria(criteria: Sequence[Sequence[ImapArgument]]) -> list[ImapArgument]:
    """Join `criteria` with OR as a balanced tree, because servers limit the nesting depth."""
    half = len(criteria) // 2
    return (
        ["OR", *build_or_criteria(criteria[:half]), *build_or_criteria(criteria[half:])]
        if half
        else ["(", *criteria[0], ")"]
    )


def encode_command_lines(arguments: Iterable[ImapArgument]) -> list[bytes]:
    """Encode a command, split at each literal, where the client must wait for a continuation request."""
    parts = [b""]
    previous = "("
    for argument in arguments:
        if previous != "(" and argument != ")":
            parts[-1] += b" "
        if isinstance(argument, ImapLiteral):
            parts[-1] += b"{%d}" % len(argument)
            parts.append(bytes(argument))
        else:
            parts[-1] += argument.encode("ascii")
        previous = argument if isinstance(argument, str) else ""
    return parts


def format_uid_sets(uids: Iterable[int], batch_size: int = 500) -> Iterator[str]:
    """Yield UID sets such as "1:5,9", each with at most `batch_size` UIDs to limit the command length."""
    sorted_uids = sorted(set(uids))
    for start in range(0, len(sorted_uids), batch_size):
        ranges: list[list[int]] = []
        for uid in sorted_uids[start : start + batch_size]:
            if ranges and ranges[-1][1] == uid - 1:
                ranges[-1][1] = uid
            else:
                ranges.append([uid, uid])
        yield ",".join(str(first) if first == last else f"{first}:{last}" for first, last in ranges)


def parse_response(data: Iterable[Any]) -> list[Any]:
    """Parse imaplib's lines and literals into nested lists of bytes, with None for NIL."""
    stack: list[list[Any]] = []
    current: list[Any] = []
    for item in data:
        line, literal = item if isinstance(item, tuple) else (item or b"", None)
        for token in _TOKEN_PATTERN.findall(line):
            if token == b"(":
                stack.append(current)
                current = []
            elif token == b")" and stack:
                stack[-1].append(current)
                current = stack.pop()
            elif token[0] == 34:  # 34 is a double quote, and 92 is a backslash
                current.append(_ESCAPE_PATTERN.sub(rb"\1", token[1:-1]) if 92 in token else token[1:-1])
            else:
                current.append(None if token == b"NIL" else token)
        if literal is not None:
            current[-1] = literal
    return current


def parse_fetch_response(data: Iterable[Any]) -> dict[int, FetchResult]:
    """Return FETCH results by UID.

    A header section has the key b"HEADER", a whole MIME part has its own name, and other sections have b"BODY".
    """
    messages: dict[int, FetchResult] = {}
    for items in parse_response(data):
        if isinstance(items, list):
            values = dict(zip(map(_normalize_item_name, items[::2]), items[1::2], strict=False))
            if b"UID" in values:
                messages.setdefault(int(values[b"UID"]), {}).update(values)
    return messages


def _normalize_item_name(item: bytes) -> bytes:
    item = item.upper()
    if item[5:6].isdigit() and item.endswith(b"]"):
        return item
    return b"HEADER" if item.startswith(b"BODY[HEADER") else item.partition(b"[")[0]

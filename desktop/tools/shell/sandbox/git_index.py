"""Reading and writing git's index, in formats 2 to 4, with SHA-1 or SHA-256.

Git itself is not run for this, because outside the sandbox a repository's configuration could make it run anything.
"""

import hashlib
import os
import stat
import struct
from collections.abc import Iterator
from dataclasses import dataclass

MAX_INDEX_BYTES = 100_000_000
SKIP_WORKTREE = 0x4000  # in `IndexEntry.extended_flags`

_HEADER = struct.Struct(">4sII")  # signature, version, entry count
# Offsets in an entry, which starts with its file's dates and inode.
_MODE_OFFSET = 24
_OWNER_OFFSET = 28
_DIGEST_OFFSET = 40
_EXTENDED_FLAG = 0x4000  # in `IndexEntry.flags`
_NAME_LENGTH_MASK = 0xFFF
_MAX_NAME_BYTES = 4096
_OFFSET_EXTENSIONS = (b"EOIE", b"IEOT")  # optional caches of byte offsets, which a rewrite would invalidate
_SPLIT_INDEX_EXTENSION = b"link"


@dataclass(slots=True)
class IndexEntry:
    """One staged path in a git index."""

    head: bytes  # cached stat data and object id
    flags: int  # without _EXTENDED_FLAG
    extended_flags: int
    name: bytes
    encoded_name: bytes  # as stored, without padding: format 4 compresses it against the previous name

    @property
    def object_id(self) -> bytes:
        return self.head[_DIGEST_OFFSET:]


@dataclass
class GitIndex:
    """A parsed git index file."""

    hash_name: str
    compresses_names: bool
    entries: list[IndexEntry]
    extensions: bytes

    def serialize(self) -> bytes:
        has_extended_flags = any(entry.extended_flags for entry in self.entries)
        uncompressed_version = 3 if has_extended_flags else 2
        version = 4 if self.compresses_names else uncompressed_version
        parts = [_HEADER.pack(b"DIRC", version, len(self.entries))]
        for entry in self.entries:
            if entry.extended_flags:
                flags = struct.pack(">HH", entry.flags | _EXTENDED_FLAG, entry.extended_flags)
            else:
                flags = entry.flags.to_bytes(2)
            record = entry.head + flags + entry.encoded_name
            parts.append(record + bytes(1 if self.compresses_names else 8 - len(record) % 8))
        body = b"".join([*parts, self.extensions])
        return body + hashlib.new(self.hash_name, body).digest()


def read_index_bytes(path: str) -> bytes:
    """Return the contents of `path`, or no bytes if it is not a regular file of at most MAX_INDEX_BYTES."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        info = os.fstat(file.fileno())
        return file.read() if stat.S_ISREG(info.st_mode) and info.st_size <= MAX_INDEX_BYTES else b""


def parse_index(data: bytes) -> GitIndex | None:
    """Return None if `data` is malformed, is in an unknown format, or is one half of a split index."""
    for hash_name in ("sha1", "sha256"):
        hash_size = hashlib.new(hash_name).digest_size
        body = data[:-hash_size]
        checksum = data[-hash_size:]
        if checksum in (bytes(hash_size), hashlib.new(hash_name, body).digest()):  # index.skipHash writes zeros
            try:
                return _parse_body(body, hash_name, hash_size)
            except ValueError, IndexError, struct.error:
                continue
    return None


def has_same_staged_entries(old_path: str, new_path: str) -> bool:
    """Return whether two index files differ only in cached stat data, which even `git diff` updates."""
    return (staged := _read_staged_entries(old_path)) is not None and staged == _read_staged_entries(new_path)


def _read_staged_entries(path: str) -> list[object] | None:
    """Return the index at `path` without its cached stat data, or None if its format is unsupported."""
    if not (index := parse_index(read_index_bytes(path))):
        return None
    entries = [
        (entry.head[_MODE_OFFSET:_OWNER_OFFSET], entry.object_id, entry.flags, entry.extended_flags, entry.name)
        for entry in index.entries
    ]
    return [index.compresses_names, *entries, index.extensions]


def _parse_body(body: bytes, hash_name: str, hash_size: int) -> GitIndex:
    signature, version, entry_count = _HEADER.unpack_from(body)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError(f"unknown index signature {signature!r} or version {version}")
    entries = []
    offset = _HEADER.size
    name = b""
    for _ in range(entry_count):
        flags_start = offset + _DIGEST_OFFSET + hash_size
        (flags,) = struct.unpack_from(">H", body, flags_start)
        name_start = flags_start + (4 if flags & _EXTENDED_FLAG else 2)
        prefix = b""
        suffix_start = name_start
        if version == 4:
            strip_length, suffix_start = _decode_varint(body, name_start)
            prefix = name[: len(name) - strip_length]
        name_end = body.index(b"\0", suffix_start)
        name = prefix + body[suffix_start:name_end]
        if len(name) > _MAX_NAME_BYTES or flags & _NAME_LENGTH_MASK != min(len(name), _NAME_LENGTH_MASK):
            raise ValueError(f"the entry at offset {offset} has a name of the wrong length")
        entries.append(
            IndexEntry(
                head=body[offset:flags_start],
                flags=flags & ~_EXTENDED_FLAG,
                extended_flags=int.from_bytes(body[flags_start + 2 : name_start]),
                name=name,
                encoded_name=body[name_start:name_end],
            )
        )
        offset = name_end + (1 if version == 4 else 8 - (name_end - offset) % 8)
    extensions = b"".join(_read_extensions(body, offset))
    return GitIndex(hash_name=hash_name, compresses_names=version == 4, entries=entries, extensions=extensions)


def _decode_varint(body: bytes, start: int) -> tuple[int, int]:
    """Return the value at `start`, and the offset after it."""
    value = -1
    for offset in range(start, start + 4):
        value = (value + 1) << 7 | body[offset] & 0x7F
        if body[offset] < 0x80:
            return value, offset + 1
    raise ValueError(f"the integer at offset {start} is too long")


def _read_extensions(body: bytes, offset: int) -> Iterator[bytes]:
    while offset != len(body):
        signature, size = struct.unpack_from(">4sI", body, offset)
        if signature == _SPLIT_INDEX_EXTENSION:
            raise ValueError("the entries of a split index are in another file")
        if signature not in _OFFSET_EXTENSIONS:
            yield body[offset : offset + 8 + size]
        offset += 8 + size

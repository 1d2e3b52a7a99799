"""Builds small OLE compound files, the container of Outlook messages."""

import struct

_END_OF_CHAIN = 0xFFFFFFFE
_NO_ENTRY = 0xFFFFFFFF


def build_ole_file(streams):
    """Return a compound file with the top-level `streams`, a mapping from name to under 4,096 bytes."""
    mini_stream = b""
    mini_table = []
    entries = []
    for number, (name, data) in enumerate(streams.items(), 1):
        next_entry = number + 1 if number < len(streams) else _NO_ENTRY
        entries.append(_build_entry(name, 2, next_entry, _NO_ENTRY, len(mini_table), len(data)))
        mini_stream += _append_chain(mini_table, data, 64)
    table = [0xFFFFFFFD]  # Sector 0 holds this allocation table.
    body = _append_chain(table, mini_stream, 512)
    mini_table_sector = len(table)
    body += _append_chain(table, _pack_table(mini_table), 512)
    directory_sector = len(table)
    root = _build_entry("Root Entry", 5, _NO_ENTRY, 1, 1, len(mini_stream))
    body += _append_chain(table, root + b"".join(entries), 512)
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H10x9I", 0x3E, 3, 0xFFFE, 9, 6, 1, directory_sector, 0, 4096, mini_table_sector, 1, _END_OF_CHAIN, 0, 0
    )
    return header.ljust(512, b"\xff") + _pack_table(table) + body


def _append_chain(table, data, sector_bytes):
    """Append the sector chain of `data` to `table`, and return `data` padded to whole sectors."""
    data += bytes(-len(data) % sector_bytes)
    table += [*range(len(table) + 1, len(table) + len(data) // sector_bytes), _END_OF_CHAIN]
    return data


def _pack_table(table):
    return struct.pack(f"<{len(table)}I", *table).ljust(512, b"\xff")


def _build_entry(name, entry_type, next_entry, first_child, first_sector, size):
    encoded_name = f"{name}\0".encode("utf-16-le")
    fields = (len(encoded_name), entry_type, 1, _NO_ENTRY, next_entry, first_child, first_sector, size)
    return struct.pack("<64sHBB3I36xIQ", encoded_name, *fields)

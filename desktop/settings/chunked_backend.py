"""Stores secrets of any length in Windows Credential Manager, which limits an entry to 1,280 UTF-16 code units."""

import secrets
from typing import Any

MAX_CHUNK_CHARACTERS = 640  # a character takes up to two code units
_MAX_ENTRY_BYTES = 2560
_INDEX_PREFIX = "sayso-chunks "


class ChunkedBackend:
    """Wraps a keyring backend. The entry of a long secret holds the identifier and the count of its chunk entries."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self.name = backend.name

    def get_password(self, service: str, name: str) -> str | None:
        entry: str | None = self._backend.get_password(service, name)
        if not (chunk_names := _parse_chunk_names(name, entry)):
            return entry
        chunks = [self._backend.get_password(service, chunk_name) for chunk_name in chunk_names]
        return None if None in chunks else "".join(chunks)

    def set_password(self, service: str, name: str, secret: str) -> None:
        """Replace the secret. If a write fails, the old secret is kept."""
        old_entry = self._backend.get_password(service, name)
        entry = secret
        chunks = []
        if len(secret.encode("utf-16-le")) > _MAX_ENTRY_BYTES or secret.startswith(_INDEX_PREFIX):
            offsets = range(0, len(secret), MAX_CHUNK_CHARACTERS)
            chunks = [secret[offset : offset + MAX_CHUNK_CHARACTERS] for offset in offsets]
            entry = f"{_INDEX_PREFIX}{secrets.token_hex(4)} {len(chunks)}"
        try:
            for chunk_name, chunk in zip(_parse_chunk_names(name, entry), chunks, strict=True):
                self._backend.set_password(service, chunk_name, chunk)
            if old_entry is not None:  # overwriting would leave a copy of the old secret in another entry
                self._backend.delete_password(service, name)
            self._backend.set_password(service, name, entry)
        except Exception:
            self._delete_chunks(service, name, entry)
            if old_entry is not None and self._backend.get_password(service, name) is None:
                self._backend.set_password(service, name, old_entry)
            raise
        self._delete_chunks(service, name, old_entry)

    def delete_password(self, service: str, name: str) -> None:
        self._delete_chunks(service, name, self._backend.get_password(service, name))
        self._backend.delete_password(service, name)

    def _delete_chunks(self, service: str, name: str, entry: str | None) -> None:
        for chunk_name in _parse_chunk_names(name, entry):
            if self._backend.get_password(service, chunk_name) is not None:
                self._backend.delete_password(service, chunk_name)


def _parse_chunk_names(name: str, entry: str | None) -> list[str]:
    if not entry or not entry.startswith(_INDEX_PREFIX):
        return []
    identifier, chunk_count = entry.removeprefix(_INDEX_PREFIX).split()
    return [f"{name}/{identifier}-{index}" for index in range(int(chunk_count))]

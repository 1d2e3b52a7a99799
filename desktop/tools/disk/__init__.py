"""File system access: path checks, entries, directory walks, globs and text encodings."""

lazy from desktop.tools.disk.filesystem import State

__all__ = ["State"]

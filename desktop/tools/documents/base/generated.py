"""The result of generating or converting a file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GeneratedFile:
    data: bytes
    notice: str = ""  # what was lost or approximated; shown on the card and in the tool's result
    description: str = ""  # a few words about the contents, such as "3 pages"

"""The requests and results that the editing tools exchange with the worker process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# A list repeats the table row or list item that uses it.
type TemplateValues = Mapping[str, str | Sequence[str] | Sequence[Mapping[str, str]]]


class EditedDocument(NamedTuple):
    data: bytes
    notes: tuple[str, ...] = ()  # What the card and the result say in addition to the diff, one line each.


@dataclass(frozen=True, kw_only=True)
class TextEditOptions:
    replace_all: bool = False
    track_changes: bool | None = None  # None tracks the edit if the document already has tracked changes.
    comment: str = ""
    author: str = "Sayso"

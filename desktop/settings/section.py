"""A top-level table of settings.toml that a capability declares for itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SettingsSection[T]:
    """The table `name`, checked against `value_type`: a dataclass, or `dict[str, SomeDataclass]` for named entries.

    Calling `value_type` with no arguments must give the default. `Settings.get_section` returns the value.
    """

    name: str
    value_type: Callable[[], T]


# Given a top-level key, yields the declared sections, likeliest first, so that few capabilities have to be imported.
type SectionSource = Callable[[str], Iterable[SettingsSection[Any]]]

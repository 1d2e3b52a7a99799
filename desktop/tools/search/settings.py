"""The `[search]` settings section."""

from dataclasses import dataclass

from desktop.settings.section import SettingsSection

INDEX_DIRECTORY_NAME = "index"  # in Sayso's data directory


@dataclass(frozen=True)
class SearchSettings:
    paused: bool = False  # stops background indexing; a search still updates the index
    excluded_folders: tuple[str, ...] = ()
    excluded_accounts: tuple[str, ...] = ()  # names of `[mail.*]` tables


SEARCH_SECTION = SettingsSection("search", SearchSettings)

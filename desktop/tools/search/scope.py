"""The directories that may be indexed and searched, computed from the current settings and grants on every call."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import filterfalse

from desktop.agent.approval.policy import READ, is_within_any
from desktop.settings.file import SettingsFile
from desktop.settings.projects import get_active_project
from desktop.settings.schema import Settings
from desktop.store.grants import GrantStore
from desktop.tools.disk.paths import Paths
from desktop.tools.mail.settings import MAIL_SECTION
from desktop.tools.search.settings import SEARCH_SECTION, SearchSettings


@dataclass(frozen=True)
class DirectoryScope:
    """The trees below `roots`, without those below `excluded`. All paths are resolved."""

    roots: tuple[str, ...]
    excluded: tuple[str, ...] = ()

    def contains_path(self, path: str) -> bool:
        return is_within_any(path, self.roots) and not is_within_any(path, self.excluded)


class SearchAccess:
    """Decides which directories the index holds, and which of them each chat may search."""

    def __init__(self, settings: SettingsFile, paths: Paths, grants: GrantStore) -> None:
        self._settings = settings
        self.paths = paths
        self._grants = grants

    def get_settings(self) -> SearchSettings:
        return self._settings.current.get_section(SEARCH_SECTION)

    def get_indexed_scope(self) -> DirectoryScope:
        """Return what the index may hold. It must include every directory that should be indexed for any chat."""
        excluded = tuple(self._resolve_names(self.get_settings().excluded_folders))
        projects = self._settings.current.projects.values()
        project_directories = self._resolve_names(name for project in projects for name in project.folders)
        roots = remove_nested_paths(
            [*self.list_readable_directories(None), *filterfalse(self.paths.get_protection_reason, project_directories)]
        )
        return DirectoryScope(tuple(root for root in roots if not is_within_any(root, excluded)), excluded)

    def list_readable_directories(self, chat_id: str | None) -> list[str]:
        """Return the paths that `chat_id` can read without approval. None selects those that every chat can read."""
        granted_paths = [
            stored.grant.target
            for stored in self._grants.list_grants()
            if stored.chat_id in (None, chat_id) and stored.grant.kind in (READ.name, *READ.implied_by)
        ]
        return remove_nested_paths(
            path
            for path in (*self.paths.get_granted_directories(), *granted_paths)
            # A granted directory that has since become a symlink grants nothing at its target.
            if path and os.path.realpath(path) == path and not self.paths.get_protection_reason(path)
        )

    def list_preferred_directories(self, chat_id: str | None) -> list[str]:
        """Return the directories whose files rank higher in `chat_id`: its project's, and its own grants."""
        shared_directories = self.list_readable_directories(None)
        chat_directories = [path for path in self.list_readable_directories(chat_id) if path not in shared_directories]
        return [*self._resolve_names(get_active_project(self._settings.current).folders), *chat_directories]

    def _resolve_names(self, names: Iterable[str]) -> list[str]:
        return [os.path.realpath(os.path.join(self.paths.home, os.path.expanduser(name))) for name in names]


def list_indexed_account_names(settings: Settings) -> list[str]:
    """Return the mail accounts that the index may hold. There are none if the model may not read mail."""
    if {"search_mail", "read_mail"} & set(settings.tools_off):
        return []
    excluded_names = settings.get_section(SEARCH_SECTION).excluded_accounts
    return [name for name in settings.get_section(MAIL_SECTION) if name not in excluded_names]


def remove_nested_paths(paths: Iterable[str]) -> list[str]:
    """Return the distinct `paths` that are not below another of them, sorted."""
    outermost_paths: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split(os.sep)):
        if not is_within_any(path, outermost_paths[-1:]):
            outermost_paths.append(path)
    return outermost_paths

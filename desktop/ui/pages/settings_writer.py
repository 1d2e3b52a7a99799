"""Writes the pages' changes to settings.toml on a worker thread, in the order in which they were made."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from PySide6.QtCore import QObject, Signal

from desktop.common.threads import run_in_thread
from desktop.settings.file import SettingsError, SettingsFile
from desktop.settings.schema import Settings

type SettingsChanges = Mapping[tuple[str, ...], Any]
type ChangeSource = SettingsChanges | Callable[[Settings], SettingsChanges]

# The most recently queued save of each file. Each save waits for its predecessor, even one from another page.
_latest_saves: dict[SettingsFile, asyncio.Task[bool]] = {}


class SettingsWriter(QObject):
    """Queues one page's saves. It has no Qt parent, so a save finishes and emits `saved` after the page is closed."""

    saved = Signal()
    failed = Signal(str)  # the error message for the user

    def __init__(self, settings_file: SettingsFile) -> None:
        super().__init__()
        self._settings_file = settings_file

    def enqueue_save(self, changes: ChangeSource) -> asyncio.Future[bool]:
        """Queue `changes` and return a future that is True on success. Cancelling the future does not stop the save.

        Pass a function if a new value depends on the old one: it receives the settings after all earlier saves.
        """
        previous_save = _latest_saves.get(self._settings_file)
        # Not `spawn_task`, because quitting cancels those tasks and would lose the change.
        task = asyncio.ensure_future(self._write_changes(changes, previous_save))
        _latest_saves[self._settings_file] = task
        return asyncio.shield(task)

    async def _write_changes(self, changes: ChangeSource, previous_save: asyncio.Task[bool] | None) -> bool:
        try:
            if previous_save:
                await asyncio.wait([previous_save])
            if callable(changes):
                changes = changes(self._settings_file.current)
            await run_in_thread(self._settings_file.update_settings, changes)
        except (SettingsError, OSError) as error:
            self.failed.emit(f"Not saved: {error}")
            return False
        finally:
            if _latest_saves.get(self._settings_file) is asyncio.current_task():
                del _latest_saves[self._settings_file]
        self.saved.emit()
        return True


async def wait_for_pending_saves(settings_file: SettingsFile) -> None:
    """Return when every save that is queued for `settings_file` has succeeded or failed."""
    if latest_save := _latest_saves.get(settings_file):
        await asyncio.wait([latest_save])


def set_membership(values: tuple[str, ...], value: str, is_member: bool) -> list[str]:
    """Return a copy of the list setting `values`, with `value` at its end if `is_member`, and otherwise without it."""
    other_values = [other for other in values if other != value]
    return [*other_values, value] if is_member else other_values

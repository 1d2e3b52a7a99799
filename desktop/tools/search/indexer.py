"""The background indexer: a low-priority process that builds the index, watches the directories and polls for mail.

It receives a pickled IndexerJob on stdin, writes pickled IndexerStates to stdout, and exits when stdin is closed.
"""

import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import watchfiles

from desktop.agent.tool import Context, ToolError
from desktop.common.log import configure_logging
from desktop.settings.file import SettingsFile
from desktop.settings.secret_store import SecretStore
from desktop.tools.disk.paths import Paths
from desktop.tools.registry import iter_settings_sections
from desktop.tools.search.file_sync import is_below_skipped_directory
from desktop.tools.search.index import run_with_index
from desktop.tools.search.indexer_client import IndexerJob, IndexerState
from desktop.tools.search.scope import remove_nested_paths
from desktop.tools.search.updater import IndexUpdater

MAIL_INTERVAL_SECONDS = 600
RESCAN_INTERVAL_SECONDS = 3600  # finds the changes that the watcher did not report
_WATCH_STEP_MILLISECONDS = 250  # also the interval at which an idle watcher wakes
_WATCH_DEBOUNCE_MILLISECONDS = 750

logger = logging.getLogger(__name__)


class Indexer:
    """Runs one job. Files and mail have a thread each, so that a slow mail server does not delay a changed file."""

    def __init__(self, job: IndexerJob, send_state: Callable[[IndexerState], None]) -> None:
        self._job = job
        self._send_state = send_state
        settings = SettingsFile(job.settings_path, iter_settings_sections)
        settings.load_settings()
        self._paths = Paths(lambda: job.scope.roots, map(Path, job.protected_paths))
        self._updater = IndexUpdater(job.data_directory, self._paths, settings, SecretStore())
        self._condition = threading.Condition()  # guards the attributes below
        self._changed_paths = set(job.scope.roots)
        self._watched_roots: tuple[str, ...] = ()
        self._states = {"files": IndexerState(message="Checking files", is_busy=True), "mail": IndexerState()}

    def run_job(self) -> None:
        if self._job.is_purge_only:
            run_with_index(
                self._updater.index_directory, lambda index: self._updater.purge_revoked(index, self._job.scope)
            )
            return
        self._updater.check_integrity()
        watcher_started = threading.Event()
        threading.Thread(target=self._watch_directories, args=(watcher_started,), daemon=True).start()
        threading.Thread(target=self._poll_mail, daemon=True).start()
        watcher_started.wait()  # a change during the first scan must not be lost
        rescan_time = 0.0
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._changed_paths, rescan_time - time.monotonic())
                if time.monotonic() >= rescan_time:
                    rescan_time = time.monotonic() + RESCAN_INTERVAL_SECONDS
                    self._changed_paths.update(self._job.scope.roots)
                changed_paths = remove_nested_paths(self._changed_paths)
                self._changed_paths.clear()
                self._set_state("files", IndexerState(message="Checking files", is_busy=True))
            if not self._run_update("files", self._updater.update_files, self._job.scope, changed_paths):
                with self._condition:
                    self._watched_roots = ()  # changes were lost, so searches must scan

    def _poll_mail(self) -> None:
        while True:
            self._run_update("mail", self._update_mail)
            time.sleep(MAIL_INTERVAL_SECONDS)

    def _update_mail(self, context: Context) -> None:
        notices, is_complete = self._updater.update_mail(context)
        if not is_complete:
            raise ToolError(notices[0])

    def _run_update(self, source_name: str, update: Callable[..., object], *arguments: Any) -> bool:
        """Call `update(*arguments, context)`, report its progress, and return whether it succeeded."""

        def report_progress(status: str = "", output: str = "") -> None:
            self._set_state(source_name, IndexerState(message=status, is_busy=True))

        error_message = ""
        try:
            update(*arguments, Context(progress=report_progress))
        except (ToolError, OSError) as error:
            error_message = f"Indexing failed: {error}"
        except Exception as error:
            logger.exception("An index update failed")
            error_message = f"Indexing failed ({type(error).__name__}). The log has the details."
        self._set_state(source_name, IndexerState(message=error_message))
        return not error_message

    def _set_state(self, source_name: str, state: IndexerState) -> None:
        with self._condition:
            self._states[source_name] = state
            combined_state = IndexerState(
                message=". ".join(filter(None, (state.message for state in self._states.values()))),
                is_busy=any(state.is_busy for state in self._states.values()),
            )
            is_current = self._states["files"] == IndexerState() and not self._changed_paths
            self._send_state(replace(combined_state, watched_roots=self._watched_roots if is_current else ()))

    def _watch_directories(self, started: threading.Event) -> None:
        roots = tuple(filter(os.path.isdir, self._job.scope.roots))
        try:
            for changes in watchfiles.watch(
                *roots,
                watch_filter=lambda _, path: self._is_relevant_change(path),
                debounce=_WATCH_DEBOUNCE_MILLISECONDS,
                step=_WATCH_STEP_MILLISECONDS,
                rust_timeout=1000,  # the first timeout shows that the watches are installed
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                with self._condition:
                    if not started.is_set():
                        self._watched_roots = roots
                        started.set()
                    if changes:
                        self._changed_paths.update(path for _, path in changes)
                        self._set_state("files", self._states["files"])
                        self._condition.notify()
        except OSError, RuntimeError:  # for example, the system's limit on watches was reached
            logger.exception("The directories cannot be watched")
        with self._condition:
            self._watched_roots = ()
            self._set_state("files", self._states["files"])
        started.set()

    def _is_relevant_change(self, path: str) -> bool:
        scope = self._job.scope
        return (
            scope.contains_path(path)
            and not is_below_skipped_directory(path, scope)
            and not self._paths.get_protection_reason(path)  # this includes the index's own files
        )


def main() -> None:
    # The parser processes inherit the priority. On Linux, so do threads that start later.
    psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))
    configure_logging()
    job = pickle.load(sys.stdin.buffer)

    def exit_with_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    with open(os.dup(1), "wb") as pipe, open(os.devnull, "w") as sys.stdout:
        os.dup2(sys.stdout.fileno(), 1)  # output printed by a library must not corrupt the pipe

        def send_state(state: IndexerState) -> None:
            pickle.dump(state, pipe)
            pipe.flush()

        Indexer(job, send_state).run_job()

"""Starts and stops the background indexer, a child process, and receives its state."""

import os
import pickle
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from desktop.common.subprocesses import build_module_command
from desktop.tools.search.scope import DirectoryScope

INDEXER_MODULE = "desktop.tools.search.indexer"


@dataclass(frozen=True, kw_only=True)
class IndexerJob:
    """The indexer's input. A change to it restarts the process."""

    data_directory: Path
    settings_path: Path
    protected_paths: tuple[str, ...]
    scope: DirectoryScope
    mail_settings: str  # only compared, to detect a change; the indexer reads the settings file
    is_purge_only: bool  # remove what was revoked, and exit


@dataclass(frozen=True, kw_only=True)
class IndexerState:
    message: str = ""  # user-facing progress or error
    is_busy: bool = False
    watched_roots: tuple[str, ...] = ()  # the directories that are watched and have no change left to index


class IndexerClient:
    """Its methods block. Killing the indexer at any point is safe."""

    def __init__(self) -> None:
        self.state = IndexerState()
        self._job: IndexerJob | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._reader_thread: threading.Thread | None = None
        self._lock = threading.RLock()

    def run_job(self, job: IndexerJob) -> None:
        """Start an indexer for `job`, unless one is running it or has completed it."""
        with self._lock:
            if job == self._job and self._process and not self._process.poll():
                return
            self.stop_process()
            self._job = job
            self._process = subprocess.Popen(
                build_module_command(INDEXER_MODULE),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # only the parent must receive Ctrl+C from the terminal
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            self.state = IndexerState(message="Starting", is_busy=True)
            self._reader_thread = threading.Thread(target=self._read_states, args=(self._process, job), daemon=True)
            self._reader_thread.start()

    def stop_process(self) -> None:
        with self._lock:
            if self._process and self._reader_thread:
                self._process.kill()
                self._reader_thread.join()
            self._process = None
            self.state = IndexerState()

    def _read_states(self, process: subprocess.Popen[bytes], job: IndexerJob) -> None:
        assert process.stdin and process.stdout
        with suppress(OSError, EOFError, pickle.UnpicklingError), process:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            while True:
                self.state = pickle.load(process.stdout)
        failure_message = "The indexer stopped unexpectedly. It restarts with your next message."
        self.state = IndexerState(message="" if process.wait() == os.EX_OK else failure_message)

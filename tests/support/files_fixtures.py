"""Fixtures for testing file changes without a model: a harness, directory snapshots and crash injection."""

import itertools
import os
import signal
import stat
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest

from desktop.agent.history import History
from desktop.agent.tool import Context
from desktop.tools.changes.executor import Copy, FileChanges, Move, Trash
from desktop.tools.changes.journal import Journal
from desktop.tools.changes.steps import Put
from desktop.tools.disk.filesystem import State, read_identity, read_state
from desktop.tools.disk.paths import Paths

MUTATING_OS_FUNCTIONS = ("rename", "replace", "unlink", "mkdir", "rmdir", "symlink", "chmod", "utime")


def snapshot_tree(folder):
    """Map each relative path under `folder` to what undo restores: link target, or mode, bytes and mtime."""
    snapshot = {}
    for path in Path(folder).rglob("*"):
        info = path.lstat()
        name = path.relative_to(folder).as_posix()
        if path.is_symlink():
            snapshot[name] = os.readlink(path)
        else:
            snapshot[name] = (stat.S_IMODE(info.st_mode), path.is_file() and (path.read_bytes(), info.st_mtime_ns))
    return snapshot


def read_tree_texts(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and not path.is_symlink())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def create_files(folder, files):
    """Create `files` under `folder`. `files` maps names to contents, or lists names that are also the contents."""
    for name, text in files.items() if isinstance(files, dict) else zip(files, files, strict=True):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


@contextmanager
def create_cross_device_directory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        assert os.stat(directory).st_dev != Path.home().stat().st_dev, (
            "these tests need /dev/shm on a separate file system"
        )
        yield Path(directory)


def allow_cross_device_directory(paths):
    """Remove /dev from the protected paths, because /dev/shm is the only second file system that tests can rely on."""
    paths._secret_keys = tuple(prefix for prefix in paths._secret_keys if prefix != "/dev/")


class FileHarness:
    """Applies and undoes file steps in the directory `root`, with its own journal."""

    def __init__(self, home, name="work"):
        self.home = home
        self.root = home / name
        self.data_directory = home / ".sayso" / name
        self.root.mkdir()
        self.paths = Paths(list, [self.data_directory])
        self.context = Context(History(chat_id="chat"), "call")
        self.open_journal()

    def open_journal(self):
        self.journal = Journal(self.data_directory)
        self.files = FileChanges(self.journal, self.paths)

    def close(self):
        self.journal.database.close()

    def get_path(self, name):
        return str(self.root / name)

    def build_put(self, name, after, before=None):
        """Build a Put step for `name`. `after` is the new text of the file, or a State."""
        before = before or read_state(self.get_path(name))
        if isinstance(after, str):
            return Put.file(self.get_path(name), before, after.encode())
        return Put(self.get_path(name), before, after)

    def build_delete(self, name):
        return self.build_put(name, State())

    def build_move(self, name, to):
        return Move(self.get_path(name), self.get_path(to), read_identity(self.get_path(name)))

    def build_copy(self, name, to):
        return Copy(self.get_path(name), self.get_path(to), read_identity(self.get_path(name)))

    def build_trash(self, name):
        return Trash(self.get_path(name), read_identity(self.get_path(name)))

    def apply_steps(self, *steps):
        self.files.apply(self.context, "Job", steps)

    def undo_latest_turn(self):
        return self.journal.undo_actions(self.journal.get_latest_turn_actions("chat"))

    def run_until_killed(self, work, crash_point):
        """Call `work` in a forked process that gets SIGKILL at `crash_point`. Return False if it finishes first."""
        if sys.platform == "win32":
            pytest.skip("needs os.fork")
        self.close()
        if not (child_pid := _fork_process()):
            try:
                self.open_journal()
                _install_crash_point(crash_point)
                work()
                os._exit(0)
            finally:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        self.open_journal()
        assert exit_code in (0, -signal.SIGKILL)
        return bool(exit_code)


@pytest.fixture
def file_harness(home):
    harness = FileHarness(home)
    yield harness
    harness.close()


@pytest.fixture
def cross_device_directory(file_harness):
    allow_cross_device_directory(file_harness.paths)
    with create_cross_device_directory() as directory:
        yield directory


def _fork_process():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the child uses no other thread
        return os.fork()


def _install_crash_point(crash_point):
    """Send SIGKILL at index `crash_point`, counting one point before and one after each mutating `os` call."""
    counter = itertools.count()

    def count_crash_point():
        if next(counter) >= crash_point:
            os.kill(os.getpid(), signal.SIGKILL)

    def instrument_function(function):
        def call_instrumented(*arguments, **keywords):
            count_crash_point()
            result = function(*arguments, **keywords)
            count_crash_point()
            return result

        return call_instrumented

    for name in MUTATING_OS_FUNCTIONS:
        setattr(os, name, instrument_function(getattr(os, name)))

"""A non-blocking inotify wrapper that is polled on demand, so it needs no thread and does no work while idle."""

import ctypes
import os
import struct
from contextlib import suppress
from pathlib import Path

# IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVED_FROM | IN_MOVED_TO | IN_CREATE | IN_DELETE
_CHANGE_EVENT_MASK = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200
_IN_Q_OVERFLOW = 0x4000
_IN_IGNORED = 0x8000
_IN_ONLYDIR = 0x1000000
_IN_DONT_FOLLOW = 0x2000000
_IN_ISDIR = 0x40000000
_EVENT_STRUCT = struct.Struct("iIII")


class InotifyWatcher:
    """Reports which entries of the watched directories have changed."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._directories_by_watch: dict[int, str] = {}
        self._max_watches = 0
        with suppress(OSError):  # use half of the limit, which the user's other programs share
            self._max_watches = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2
        self.is_complete = True  # false once a watch has failed, because changes may then be missed

    def add_watch(self, directory: str) -> bool:
        """Watch the entries of `directory`. Return whether the same inode was already watched under this path."""
        if not self.is_complete:
            return False
        flags = _CHANGE_EVENT_MASK | _IN_ONLYDIR | _IN_DONT_FOLLOW
        watch_id = self._libc.inotify_add_watch(self._descriptor, os.fsencode(directory), flags)
        if watch_id < 0 or len(self._directories_by_watch) > self._max_watches:
            self.close()
            return False
        was_watched = self._directories_by_watch.get(watch_id) == directory
        self._directories_by_watch[watch_id] = directory
        return was_watched

    def read_changes(self) -> dict[str, bool] | None:
        """Map each path changed since the last call to whether it is or was a directory.

        Return None if events were lost.
        """
        changed_paths: dict[str, bool] = {}
        has_lost_events = not self.is_complete
        with suppress(BlockingIOError):
            while self.is_complete:
                events = os.read(self._descriptor, 1 << 16)
                offset = 0
                while offset < len(events):
                    watch_id, event_mask, _, name_length = _EVENT_STRUCT.unpack_from(events, offset)
                    offset += _EVENT_STRUCT.size + name_length
                    name = os.fsdecode(events[offset - name_length : offset].rstrip(b"\0"))
                    has_lost_events |= bool(event_mask & _IN_Q_OVERFLOW)
                    if event_mask & _IN_IGNORED:
                        self._directories_by_watch.pop(watch_id, None)
                    elif name and watch_id in self._directories_by_watch:
                        path = os.path.join(self._directories_by_watch[watch_id], name)
                        changed_paths[path] = changed_paths.get(path, False) or bool(event_mask & _IN_ISDIR)
        return None if has_lost_events else changed_paths

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1
        self.is_complete = False

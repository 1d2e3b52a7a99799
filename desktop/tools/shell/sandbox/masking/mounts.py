"""Queries the mount table for nested mounts and filesystem types."""

import os
import re
import tempfile
from pathlib import Path

from desktop.agent.approval.policy import is_within_directory

_OVERLAY_UPPER_FILESYSTEMS = {"ext2", "ext3", "ext4", "btrfs", "xfs", "zfs", "f2fs", "bcachefs", "tmpfs"}
_LOCAL_FILESYSTEMS = _OVERLAY_UPPER_FILESYSTEMS | {"overlay", "ecryptfs", "ntfs3"}


def list_nested_mounts(directory: str) -> list[str]:
    """Return the mount points below `directory`. Linux denies an unprivileged overlay of a directory that has any."""
    return [
        mount_point
        for mount_point in _read_mount_table()
        if mount_point != directory and is_within_directory(mount_point, directory)
    ]


def is_local(directory: str) -> bool:
    """Return whether `directory` is on a local filesystem, where inotify reports every change."""
    return _get_filesystem_type(directory) in _LOCAL_FILESYSTEMS


def supports_overlay_writes(directory: str) -> bool:
    """Return whether `directory` can hold an upper layer. That needs user xattrs, which tmpfs has since Linux 6.6."""
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            os.setxattr(file.fileno(), "user.sayso", b"")
    except OSError:
        return False
    return _get_filesystem_type(directory) in _OVERLAY_UPPER_FILESYSTEMS


def _get_filesystem_type(directory: str) -> str:
    filesystem_types = _read_mount_table()
    return filesystem_types.get(
        max(
            (mount_point for mount_point in filesystem_types if is_within_directory(directory, mount_point)),
            key=len,
            default="",
        ),
        "",
    )


def _read_mount_table() -> dict[str, str]:
    rows = (line.split(" ") for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).split("\n") if line)
    return {re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), row[1]): row[2] for row in rows}

"""A file's owner, group, ACL and extended attributes, which replacing it by a rename would otherwise lose."""

import errno
import os
import stat
import sys
from contextlib import suppress
lazy import ctypes

_ACCESS_ACL = "system.posix_acl_access"
# The kernel assigns these itself, or derives them from the contents.
_KERNEL_ATTRIBUTES = frozenset({"security.selinux", "security.ima", "security.evm"})
_COPYFILE_ACL_AND_XATTR = 0x1 | 0x4  # macOS: COPYFILE_ACL | COPYFILE_XATTR


def copy_metadata(source: str, target: str) -> None:
    """Give the newly created `target` the metadata of `source`, as far as this process and the file system allow."""
    if sys.platform == "win32":  # `replace_file` transfers it
        return
    source_stat = os.lstat(source)
    # Two calls, because a member of the group may set the group although only root may set the owner.
    for owner_id, group_id in ((-1, source_stat.st_gid), (source_stat.st_uid, -1)):
        with suppress(OSError):
            os.chown(target, owner_id, group_id, follow_symlinks=False)
    if not stat.S_ISLNK(source_stat.st_mode):
        _copy_extended_attributes(source, target)


def replace_file(temporary_path: str, path: str) -> None:
    """Rename `temporary_path` over the regular file `path`. On Windows the result keeps the ACL and streams of
    `path`.
    """
    if sys.platform == "win32":
        if not ctypes.WinDLL("kernel32", use_last_error=True).ReplaceFileW(path, temporary_path, None, 0, None, None):
            error = ctypes.WinError(ctypes.get_last_error())
            if os.path.lexists(path):
                raise error
            os.rename(temporary_path, path)  # ERROR_UNABLE_TO_MOVE_REPLACEMENT: only the last rename is missing
    else:
        os.replace(temporary_path, path)


def list_metadata_losses(source: str, directory: str) -> list[str]:
    """Name what `copy_metadata` lacks the privilege to transfer from `source` to a new file in `directory`."""
    losses: list[str] = []
    if sys.platform != "win32" and os.geteuid() != 0:
        source_stat = os.lstat(source)
        directory_stat = os.stat(directory)
        inherits_group = sys.platform == "darwin" or directory_stat.st_mode & stat.S_ISGID
        if source_stat.st_uid != os.geteuid():
            losses.append("owner")
        if source_stat.st_gid not in {os.getegid(), *os.getgroups()} and not (
            inherits_group and directory_stat.st_gid == source_stat.st_gid
        ):
            losses.append("group")
        privileged_names = (name for name in _list_attributes(source) if name.startswith("security."))
        losses += [f"attribute {name}" for name in privileged_names if name not in _KERNEL_ATTRIBUTES]
    return losses


def _list_attributes(path: str) -> list[str]:
    if sys.platform == "linux":
        with suppress(OSError):  # some file systems have none
            return os.listxattr(path, follow_symlinks=False)
    return []


def _copy_extended_attributes(source: str, target: str) -> None:
    if sys.platform == "darwin":
        ctypes.CDLL(None).copyfile(os.fsencode(source), os.fsencode(target), None, _COPYFILE_ACL_AND_XATTR)
    elif sys.platform == "linux":
        for name in _list_attributes(target):
            if name.startswith("system.posix_acl_"):  # inherited from the directory's default ACL
                os.removexattr(target, name)
        # The ACL goes last, because it can revoke the write permission that `user.*` attributes need.
        for name in sorted(_list_attributes(source), key=lambda name: name == _ACCESS_ACL):
            try:
                if name not in ("security.ima", "security.evm"):
                    os.setxattr(target, name, os.getxattr(source, name))
            except OSError as error:
                if error.errno not in (errno.ENOTSUP, errno.EPERM, errno.EACCES, errno.ENODATA, errno.EINVAL):
                    raise

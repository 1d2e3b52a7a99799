"""Reads the members of a zip file, in the worker process."""

import io
import ntpath
import stat
import zipfile
from contextlib import suppress
from pathlib import PurePosixPath

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_size
from desktop.tools.documents.base.file_types import build_password_error

MAX_UNPACKED_BYTES = 500_000_000
MAX_MEMBERS = 20_000
_ENCRYPTED_FLAG = 0x1
_UTF8_NAME_FLAG = 0x800


def read_archive_members(data: bytes, name: str) -> tuple[list[tuple[str, bytes]], dict[str, str]]:
    """Return the relative path and contents of each regular file, and the reason for each member that is left out."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        raise ToolError(f"{name} is not a zip file, or is incomplete. Sayso unpacks only zip files.")
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = [member for member in archive.infolist() if not member.is_dir()]
    if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        limits = f"{format_size(MAX_UNPACKED_BYTES)} and {MAX_MEMBERS:,} files"
        raise ToolError(f"{name} unpacks to more than the limit of {limits}. Unpack it with another program.")
    if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
        raise build_password_error(name)
    files = []
    skipped = {}
    for member in members:
        path = _decode_member_name(member).replace("\\", "/")
        components = [component for component in path.split("/") if component not in ("", ".")]
        if path.startswith("/") or ntpath.splitdrive(path)[0] or ".." in components or not components:
            skipped[path] = "its path leads outside the folder"
        elif stat.S_ISLNK(member.external_attr >> 16):
            skipped[path] = "it is a link"
        elif components[0] == "__MACOSX":
            skipped["__MACOSX"] = "it holds only Finder's metadata"
        else:
            with archive.open(member) as file:
                files.append(("/".join(components), file.read(member.file_size + 1)))
    directories = {str(parent) for path, _ in files for parent in PurePosixPath(path).parents}
    if conflicts := directories.intersection(path for path, _ in files):
        raise ToolError(f"{name} holds {min(conflicts)!r} as both a file and a folder. Get the archive again.")
    return files, skipped


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP store UTF-8 names without setting the flag that declares them."""
    if not member.flag_bits & _UTF8_NAME_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename

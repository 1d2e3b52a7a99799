"""Checks whether a file's contents are in the format that its extension declares."""

import re
from typing import BinaryIO
lazy import zipfile

from desktop.tools.documents.base.file_types import get_extension as get_extension

_HEADER_BYTES = 1024
_MANIFEST_BYTES = 1_000_000

_ZIP = rb"PK(\x03\x04|\x05\x06)"
_COMPOUND_FILE = rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
# Maps the space-separated extensions of one format to the pattern that its header matches.
_SIGNATURES = {
    ".pdf": rb"(\xef\xbb\xbf)?\s*%PDF-",
    ".png": rb"\x89PNG\r\n",
    ".jpg .jpeg .jfif .jpe": rb"\xff\xd8\xff",
    ".gif": rb"GIF8[79]a",
    ".tif .tiff": rb"II[*+]\0|MM\0[*+]",
    ".bmp": rb"BM....\0\0\0\0",
    ".webp": rb"RIFF....WEBP",
    ".heic .heif": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    ".avif": rb"....ftypavi[fs]",
    ".mp4 .m4v .m4a .mov": rb"....(ftyp(?!hei|hev|m[is]f1|avi)|moov\0|mdat\0)",
    ".mkv .webm": rb"\x1a\x45\xdf\xa3",
    ".avi": rb"RIFF....AVI ",
    ".wav": rb"RIFF....WAVE",
    ".mp3": rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    ".flac": rb"fLaC",
    ".ogg .oga .opus": rb"OggS",
    ".zip .pages .numbers": _ZIP,
    ".gz .tgz": rb"\x1f\x8b",
    ".7z": rb"7z\xbc\xaf\x27\x1c",
    ".rar": rb"Rar!\x1a\x07",
    ".tar": rb".{257}ustar",
    ".rtf": rb"\{\\rtf",
}
# Maps each ZIP-based format to the content type in its manifest.
_MANIFEST_TYPES = {
    ".docx": b"wordprocessingml.document.main",
    ".docm": b"ms-word.document.macroEnabled.main",
    ".dotx": b"wordprocessingml.template.main",
    ".xlsx": b"spreadsheetml.sheet.main",
    ".xlsm": b"ms-excel.sheet.macroEnabled.main",
    ".xlsb": b"ms-excel.sheet.binary.macroEnabled.main",
    ".xltx": b"spreadsheetml.template.main",
    ".pptx": b"presentationml.presentation.main",
    ".pptm": b"ms-powerpoint.presentation.macroEnabled.main",
    ".ppsx": b"presentationml.slideshow.main",
    ".odt": b"opendocument.text",
    ".ods": b"opendocument.spreadsheet",
    ".odp": b"opendocument.presentation",
    ".epub": b"application/epub+zip",
}
# Maps each OLE compound file format to the name of its main stream.
_STREAM_NAMES = {".doc": "WordDocument", ".xls": "Workbook", ".ppt": "PowerPoint Document", ".msg": "__substg1.0_"}
_TEXT_EXTENSIONS = frozenset({".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".html", ".htm", ".svg", ".eml", ".ics"})
_SIGNATURE_BY_EXTENSION = {extension: pattern for group, pattern in _SIGNATURES.items() for extension in group.split()}
_BINARY_HEADER = b"|".join([*_SIGNATURES.values(), _COMPOUND_FILE])


def declares_other_format(source: str, target: str) -> bool:
    """Return True if the extension of `target` names a known format that differs from that of `source`."""
    source_extension = get_extension(source)
    target_extension = get_extension(target)
    if target_extension in _SIGNATURE_BY_EXTENSION:
        return _SIGNATURE_BY_EXTENSION[target_extension] != _SIGNATURE_BY_EXTENSION.get(source_extension)
    return source_extension != target_extension and (
        target_extension in _MANIFEST_TYPES or target_extension in _STREAM_NAMES or target_extension in _TEXT_EXTENSIONS
    )


def matches_extension(file: BinaryIO, name: str) -> bool:
    """Return True if the seekable `file` is in the format that `name` declares, or the extension is unknown."""
    extension = get_extension(name)
    header = file.read(_HEADER_BYTES)
    if extension in _SIGNATURE_BY_EXTENSION:
        return bool(re.match(_SIGNATURE_BY_EXTENSION[extension], header, re.DOTALL))
    if extension in _TEXT_EXTENSIONS:
        return not re.match(_BINARY_HEADER, header, re.DOTALL)
    if extension not in _MANIFEST_TYPES and extension not in _STREAM_NAMES:
        return True
    if re.match(_COMPOUND_FILE, header):  # also the container of an encrypted .docx, .xlsx or .pptx
        return _STREAM_NAMES.get(extension, "EncryptedPackage").encode("utf-16-le") in _read_directory(file, header)
    return extension in _MANIFEST_TYPES and _MANIFEST_TYPES[extension] in _read_manifest(file)


def _read_directory(file: BinaryIO, header: bytes) -> bytes:
    """Read from the first directory sector of a compound file, where the top-level stream names are."""
    sector_bytes = 4096 if header[30:31] == b"\x0c" else 512
    file.seek((int.from_bytes(header[48:52], "little") + 1) * sector_bytes)
    return file.read(_MANIFEST_BYTES)


def _read_manifest(file: BinaryIO) -> bytes:
    try:
        with zipfile.ZipFile(file) as archive:
            name = "mimetype" if "mimetype" in archive.namelist() else "[Content_Types].xml"
            with archive.open(name) as manifest:
                return manifest.read(_MANIFEST_BYTES)
    except Exception:  # zipfile raises many types for a malformed archive
        return b""

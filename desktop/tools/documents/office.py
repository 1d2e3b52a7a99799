"""Detection of the format inside an Office container: RTF, an OLE compound file or a ZIP package.

The formats are listed in `formats.OFFICE_FORMATS`. This module has the predicates that its entries use.
"""

import io
from dataclasses import dataclass
from functools import cached_property
lazy import zipfile

lazy import olefile

from desktop.tools.documents.base.file_types import OLE_SIGNATURE, build_password_error
lazy from desktop.tools.documents.ooxml.package import OfficePackage

_OLE_ENTRY_BYTES = 128
_OLE_NAME_BYTES = 64
_OPENDOCUMENT_MANIFEST = "META-INF/manifest.xml"


@dataclass(frozen=True)
class OfficeContainer:
    """A file whose signature or extension identifies it as an Office document of a format not yet known."""

    data: bytes
    name: str

    @cached_property
    def package(self) -> OfficePackage:
        """The file opened as a ZIP package. Raises if it is encrypted or is not a ZIP archive."""
        return open_package(self.data, self.name)

    def is_unencrypted_ole(self) -> bool:
        return self.data.startswith(OLE_SIGNATURE) and not _is_encrypted_ole(self.data)

    def has_ole_stream(self, *stream_names: str) -> bool:
        """Return True if this is an unencrypted OLE compound file that has any of `stream_names` at its root.

        A stream below the root belongs to an embedded object, such as a Word document inside a workbook.
        """
        if not (self.is_unencrypted_ole() and any(_has_stream(self.data, name) for name in stream_names)):
            return False
        with olefile.OleFileIO(io.BytesIO(self.data)) as storage:
            return any(map(storage.exists, stream_names))

    def is_plain_zip(self) -> bool:
        """Return True if this is a ZIP archive other than an OOXML or OpenDocument package."""
        if self.data.startswith(OLE_SIGNATURE):
            return False
        with zipfile.ZipFile(io.BytesIO(self.data)) as archive:
            return {"_rels/.rels", _OPENDOCUMENT_MANIFEST, "encrypted-package"}.isdisjoint(archive.namelist())

    def has_main_part(self, *, prefix: str, suffix: str = "") -> bool:
        main_part = self.package.main_part
        return main_part.startswith(prefix) and main_part.endswith(suffix)

    def is_opendocument(self) -> bool:
        return {"mimetype", "content.xml", _OPENDOCUMENT_MANIFEST} <= self.package.part_names

    def is_opendocument_spreadsheet(self) -> bool:
        return self.is_opendocument() and b"opendocument.spreadsheet" in self.package.archive.read("mimetype")

    def is_encrypted_opendocument(self) -> bool:
        """Return True if the package's parts are encrypted, either one by one or as a single inner package."""
        if self.is_opendocument():
            return b"encryption-data" in self.package.archive.read(_OPENDOCUMENT_MANIFEST)
        return "encrypted-package" in self.package.part_names


def open_package(data: bytes, name: str) -> OfficePackage:
    """Open `data` as a ZIP package. Raises ToolError if it is password-protected."""
    if _is_encrypted_ole(data):
        raise build_password_error(name)
    return OfficePackage(data, name)


def _is_encrypted_ole(data: bytes) -> bool:
    return data.startswith(OLE_SIGNATURE) and _has_stream(data, "EncryptedPackage")


def _has_stream(data: bytes, stream_name: str) -> bool:
    """Return True if the OLE compound file `data` has a directory entry for `stream_name`.

    An entry starts with a 64-byte UTF-16 name field, which is followed by the name's length in bytes.
    """
    encoded_name = f"{stream_name}\0".encode("utf-16-le")
    offset = 0
    while (offset := data.find(encoded_name, offset + 1)) > 0:
        length_offset = offset + _OLE_NAME_BYTES
        if offset % _OLE_ENTRY_BYTES == 0 and data[length_offset : length_offset + 1] == bytes([len(encoded_name)]):
            return True
    return False

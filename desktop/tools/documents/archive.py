"""Lists the entries of a ZIP archive without extracting them."""

import io
lazy import zipfile

from desktop.common.formatting import format_count, format_size
from desktop.tools.documents.base.markup import format_table_row

ARCHIVE_HEADING_PREFIX = "[A ZIP archive of "
_ENCRYPTED_FLAG = 1


def list_zip_entries(data: bytes) -> str:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = archive.infolist()
    file_count = sum(not entry.is_dir() for entry in entries)
    lines = [f"{ARCHIVE_HEADING_PREFIX}{format_count(file_count, 'file')}. Extract a file to read it.]"]
    for entry in entries:
        cells = [entry.filename, format_size(entry.file_size), "{}-{:02}-{:02} {:02}:{:02}".format(*entry.date_time)]
        lines.append(
            format_table_row([*cells, "locked with a password"] if entry.flag_bits & _ENCRYPTED_FLAG else cells)
        )
    return "\n".join(lines)

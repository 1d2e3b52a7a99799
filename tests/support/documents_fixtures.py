"""Builds small test documents without using Sayso's writers, and provides a parser that hangs."""

import io
import os
import threading
import zipfile
from pathlib import Path

import docx
import xlsxwriter
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image

from desktop.tools.documents.base.file_types import OLE_SIGNATURE


def read_case(name):
    """Return the contents of the file `name` in any directory of tests/fixtures."""
    return min((Path(__file__).parents[1] / "fixtures").glob(f"*/{name}")).read_bytes()


def build_pdf(*pages, page_extra="", catalog_extra="", trailer_extra="", font_extra="", objects=()):
    """Build a PDF. Each page is a string, a list of `(x, y, text)`, or the bytes of a content stream.

    `objects` are extra PDF objects, numbered from 4.
    """
    bodies = []
    page_references = []
    for page in pages:
        positioned_lines = (
            [(72, 720 - 14 * n, line) for n, line in enumerate(page.split("\n"))] if type(page) is str else page
        )
        content = (
            page
            if type(page) is bytes
            else "".join(f"BT /F 12 Tf {x} {y} Td ({text}) Tj ET\n" for x, y, text in positioned_lines if text)
        )
        number = 4 + len(objects) + len(bodies)
        page_references.append(f"{number} 0 R")
        bodies += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
            f"/Contents {number + 1} 0 R{page_extra}>>",
            build_pdf_stream(content if type(content) is str else content.decode("latin-1")),
        ]
    all_objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog_extra}>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{' '.join(page_references)}]>>",
        f"<</Type/Font/Subtype/Type1/BaseFont/Helvetica{font_extra}>>",
        *objects,
        *bodies,
    ]
    parts = ["%PDF-1.4\n"]
    xref_table = "0000000000 65535 f \n"
    offset = 9
    for number, body in enumerate(all_objects, 1):
        xref_table += f"{offset:010} 00000 n \n"
        parts.append(f"{number} 0 obj\n{body}\nendobj\n")
        offset += len(parts[-1])
    object_count = len(all_objects) + 1
    trailer = (
        f"xref\n0 {object_count}\n{xref_table}"
        f"trailer\n<</Size {object_count}/Root 1 0 R{trailer_extra}>>\nstartxref\n{offset}\n%%EOF"
    )
    return "".join([*parts, trailer]).encode("latin-1")


def build_pdf_stream(content):
    return f"<</Length {len(content)}>>\nstream\n{content}\nendstream"


# A red image that fills the page.
SCANNED_PAGE_CONTENT = b"q 612 0 0 792 0 0 cm BI /W 1 /H 1 /CS /RGB /BPC 8 ID \xff\x00\x00 EI Q\n"


def build_encrypted_pdf():
    encryption_dictionary = f"<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>"
    return build_pdf("secret", objects=[encryption_dictionary], trailer_extra="/Encrypt 4 0 R/ID[<00><00>]")


def build_ole_container(stream_name):
    """Build a minimal OLE file with only a signature and a directory entry for `stream_name`."""
    name = f"{stream_name}\0".encode("utf-16-le")
    return OLE_SIGNATURE.ljust(512, b"\0") + (name.ljust(64, b"\0") + bytes([len(name)])).ljust(512, b"\0")


def build_docx(*blocks, build=None):
    """Build a DOCX file with one paragraph per XML string in `blocks`. `build` may modify the Document."""
    document = docx.Document()
    for block in blocks:
        compatibility = 'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
        document.element.body.sectPr.addprevious(parse_xml(f"<w:p {nsdecls('w')} {compatibility}>{block}</w:p>"))
    if build:
        build(document)
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def build_run_xml(text, properties_xml=""):
    return f'<w:r><w:rPr>{properties_xml}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def build_xlsx(build=None, options=None, **sheets):
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True, **(options or {})}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        if build:
            build(workbook, *workbook.worksheets())
    return buffer.getvalue()


def build_image(size=(40, 20), image_format="PNG", mode="RGB", colour="red", **options):
    Image.new(mode, size, colour).save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def read_zip_parts(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def build_zip(named):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in named.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def replace_in_zip_part(data, part, old, new):
    named = read_zip_parts(data)
    assert old.encode() in named[part], named[part]
    return build_zip(named | {part: named[part].replace(old.encode(), new.encode())})


def find_changed_parts(before, after):
    old = read_zip_parts(before)
    new = read_zip_parts(after)
    return {name for name in old | new if old.get(name) != new.get(name)}


def block_forever(pid_file, megabytes=0):
    """Allocate `megabytes` of memory, write the process ID to `pid_file`, and never return."""
    allocation = b"x" * (megabytes << 20)
    with open(f"{pid_file}.new", "w") as file:
        file.write(str(os.getpid()))
    os.replace(f"{pid_file}.new", pid_file)
    threading.Event().wait()
    return allocation

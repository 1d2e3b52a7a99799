import subprocess
import sys
from collections import Counter

import pytest

from desktop.agent.tool import ToolError
from desktop.tools.documents.authoring import create_document, set_workbook_cells
from desktop.tools.documents.formats import FORMATS, detect_kind, get_kind_by_name, open_office_document
from desktop.tools.documents.writers import WRITERS
from tests.support.documents_fixtures import build_ole_container, build_zip


@pytest.mark.parametrize("registry", [FORMATS, WRITERS])
def test_no_extension_is_registered_twice(registry):
    counts = Counter(extension for entry in registry for extension in entry.extensions)
    assert max(counts.values()) == 1


def test_every_writable_extension_has_a_reader():
    assert "text" not in {get_kind_by_name(f"file{extension}") for writer in WRITERS for extension in writer.extensions}


@pytest.mark.parametrize(
    ("data", "expected_kind"),
    [
        (b"%PDF-1.7", "pdf"),
        (b"{\\rtf1", "office"),
        (b"PK\x03\x04", "office"),
        (b"II*\0", "image"),
        (b"MM\0*", "image"),
        (b"GIF87a", "image"),
        (b"RIFF\n\0\0\0WEBP", "image"),
        (b"RIFF\n\0\0\0WAVE", "text"),
        (b"III\0", "text"),
        (b"MM is a unit", "text"),
    ],
)
def test_a_signature_takes_precedence_over_the_extension(data, expected_kind):
    assert detect_kind(data, "file.txt") == expected_kind


@pytest.mark.parametrize(
    ("data", "expected_error"),
    [
        (build_ole_container("VisioDocument"), "unsupported kind"),
        (build_zip({"encrypted-package": ""}), "password"),
        (build_zip({"mimetype": "", "content.xml": "", "META-INF/manifest.xml": "<encryption-data/>"}), "password"),
    ],
    ids=["other OLE file", "encrypted inner package", "encrypted parts"],
)
def test_unreadable_office_containers_are_identified(data, expected_error):
    with pytest.raises(ToolError, match=expected_error):
        open_office_document(data, "file")


def test_an_operation_that_no_writer_supports_is_refused():
    with pytest.raises(ToolError, match=r"Use \.docx or \.xlsx"):
        create_document(b"", "file.odt", "text", ())
    with pytest.raises(ToolError, match="has no cells"):
        set_workbook_cells(b"", "file.docx", {"A1": "1"}, ())


def test_importing_the_registries_loads_no_parser():
    source = "import sys, desktop.tools.documents.formats, desktop.tools.documents.writers; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout.split()
    parsers = {"pdf.reader", "images.reader", "word.reader", "text.html", "text.rtf", "ooxml.package", "email.message"}
    assert {f"desktop.tools.documents.{parser}" for parser in parsers}.isdisjoint(modules)

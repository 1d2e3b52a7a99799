import struct
from email.message import EmailMessage
from pathlib import Path
from unittest.mock import Mock

import pytest
from oxmsg.storage import Storage, Stream
from PIL import Image

from desktop.agent.tool import ToolError
from desktop.common.threads import run_in_thread
from desktop.tools.documents import paged_reader
from desktop.tools.documents.base.markup import RECOGNIZED_TEXT_NOTICE
from desktop.tools.documents.email import outlook
from desktop.tools.documents.mail_attachments import extract_attachment
from desktop.tools.documents.ocr import cache
from desktop.tools.documents.reader import extract_document_text, read_document
from desktop.tools.extraction.sources import ItemContent
from desktop.tools.files import search
from desktop.tools.files.attachments import attach_bytes
from desktop.tools.search.toolbox import SearchToolbox
from tests.support.documents_fixtures import SCANNED_PAGE_CONTENT, build_docx, build_image, build_pdf, build_zip
from tests.support.model_steps import build_call
from tests.support.ocr_fixtures import INVOICE_LINES, build_scanned_pdf, draw_text, encode_image

HEIC_PATH = Path(__file__).parents[3] / "fixtures/ocr/invoice.heic"  # draw_text(), encoded with heif-enc
INVOICE_TEXT = "\n".join([RECOGNIZED_TEXT_NOTICE, *INVOICE_LINES])


async def run_tool(harness, name, **arguments):
    return (await harness.run_tool_calls(build_call(name, **arguments))).results[0]


async def test_read_file_returns_text_and_the_image_only_on_request(harness):
    harness.write_file("Documents/a.pdf", build_scanned_pdf())
    result = await run_tool(harness, "read_file", path="a.pdf")
    assert result.content.startswith(f"[Page 1]\n{INVOICE_TEXT}")
    assert "pictures=true" in result.content
    assert not result.images
    assert len((await run_tool(harness, "read_file", path="a.pdf", pictures=True)).images) == 1


async def test_search_finds_scans_and_names_those_after_the_timeout(harness, monkeypatch):
    harness.write_file("Documents/a.pdf", build_scanned_pdf(Image.new("L", (99, 99), 255), draw_text()))
    harness.write_file("Documents/b.heic", HEIC_PATH.read_bytes())
    harness.write_file("Documents/c.png", build_image())
    content = (await run_tool(harness, "search_files", path=".", query="482.75")).content
    assert f"a.pdf, page 2: {INVOICE_LINES[3]}" in content
    assert f"b.heic: {INVOICE_LINES[3]}" in content
    assert "[Left out (an image with no readable text): ~/Documents/c.png]" in content
    monkeypatch.setattr(search, "OCR_TIMEOUT_SECONDS", -1)
    harness.write_file("Documents/d.png", encode_image(draw_text()))
    content = (await run_tool(harness, "search_files", path=".", query="482.75")).content
    assert "b.heic: Please" in content
    assert "no time to read, so search again): ~/Documents/d.png]" in content
    assert (await run_tool(harness, "search_files", path="a.pdf", query="OCR")).content.startswith("(No matches.)")


async def test_index_and_scripts_read_a_photo(harness):
    harness.write_file("Documents/a.jpg", encode_image(draw_text(), "JPEG"))
    assert "a.jpg" in (await run_tool(harness, "find_documents", query="bakery")).content
    assert "a.jpg" not in (await run_tool(harness, "find_documents", query="misread")).content
    script = "from pathlib import Path\nprint(Path('~/Documents/a.jpg').read_text())"
    assert INVOICE_LINES[3] in (await run_tool(harness, "run_python", code=script)).content


def test_text_is_cached_by_content_until_the_cache_is_cleared(monkeypatch):
    monkeypatch.setattr(paged_reader, "run_in_worker", spy := Mock(wraps=paged_reader.run_in_worker))

    def count_recognitions(name):
        assert extract_document_text(encode_image(draw_text()), name).startswith(INVOICE_TEXT)
        return sum(call.args[1] is paged_reader._recognize_page for call in spy.call_args_list)

    assert [count_recognitions("a.png"), count_recognitions("renamed.png")] == [1, 1]
    cache.clear_cache()
    assert count_recognitions("a.png") == 2


async def test_deleting_the_index_clears_the_cache(harness, home):
    harness.write_file("Documents/a.pdf", build_scanned_pdf())
    assert "a.pdf" in (await run_tool(harness, "find_documents", query="bakery")).content
    assert list((home / ".sayso/ocr/cache").iterdir())
    await run_in_thread((await harness.assistant.get_toolbox(SearchToolbox)).delete_index)
    assert not (home / ".sayso/ocr/cache").exists()


def test_text_that_a_scanned_page_stores_is_not_repeated():
    white_scan = SCANNED_PAGE_CONTENT.replace(b"\xff\x00\x00", b"\xff\xff\xff")
    data = build_pdf(white_scan + b"BT /F 14 Tf 90 500 Td (Total amount 482.75) Tj ET")
    assert extract_document_text(data, "a.pdf") == "[Page 1]\nTotal amount 482.75"


def test_an_attachment_has_text_and_image_and_is_not_cached(home):
    (attachment,) = attach_bytes("a.png", encode_image(draw_text()))
    assert INVOICE_TEXT in attachment.text
    assert attachment.image_base64
    assert not (home / ".sayso/ocr/cache").exists()


@pytest.mark.parametrize(
    ("data", "expected"), [(build_scanned_pdf(), True), (build_image(), False)], ids=["scan", "photo"]
)
def test_extraction_gets_the_image_and_knows_whether_it_has_text(data, expected):
    output = read_document(data, "item")
    assert output.images
    assert ItemContent(output.text, output.images).has_text is expected


def test_each_page_of_a_fax_is_recognized():
    pages = [draw_text([*INVOICE_LINES, f"Sheet {word}"]) for word in ("one", "two")]
    first_page, second_page = (page.resize((page.width, page.height // 2)) for page in pages)
    data = encode_image(first_page, "TIFF", save_all=True, append_images=[second_page], dpi=(200, 100))
    first_text, second_text = extract_document_text(data, "a.tiff").split("[Page 2]")
    assert "Sheet one" in first_text
    assert "Sheet two" in second_text


def test_pictures_of_an_office_file_are_returned_on_request():
    parts = {"image10.png": build_image(), "image2.emf": b"vector", "image1.png": encode_image(draw_text())}
    data = build_zip({f"word/media/{name}": content for name, content in parts.items()})
    output = read_document(data, "a.docx", image_mode="all")
    assert output.text.startswith(f"[Picture 1: image1.png]\n{INVOICE_TEXT}")
    assert "[Picture 2: image2.emf]\n[Not shown" in output.text
    assert [image.name for image in output.images] == ["a.docx, picture 1", "a.docx, picture 3"]
    with pytest.raises(ToolError, match="no embedded pictures"):
        read_document(build_docx(""), "a.docx", image_mode="all")
    with pytest.raises(ToolError, match="Pictures cannot be taken"):
        read_document(b"text", "a.txt", image_mode="all")


async def test_read_file_opens_an_attachment_of_a_saved_mail(harness):
    message = EmailMessage()
    message.set_content("See the scan.")
    message.add_attachment(build_scanned_pdf(), "application", "pdf", filename="scan.pdf")
    harness.write_file("Documents/a.eml", message.as_bytes())
    assert INVOICE_TEXT in (await run_tool(harness, "read_file", path="a.eml", attachment="scan.pdf")).content


def test_an_attachment_of_a_msg_file_is_extracted(shared_data):
    data = (shared_data / "documents/poi/attachment_test_msg.msg").read_bytes()
    name, content = extract_attachment(data, "a.msg", "PJ1.txt")
    assert (name, len(content)) == ("pj1.txt", 89)
    with pytest.raises(ToolError, match=r"It has: .*'pj1\.txt'"):
        extract_attachment(data, "a.msg", "missing")
    with pytest.raises(ToolError, match=r"not an \.eml or \.msg"):
        extract_attachment(b"text", "a.txt", "missing")


def build_msg_storage(header_bytes, strings_by_property, storages=(), path=""):
    """Return an oxmsg storage with Unicode string properties."""
    table = b"".join(struct.pack("<HH12x", 0x1F, property_id) for property_id in strings_by_property)
    streams = [
        Stream(f"__substg1.0_{key:04X}001F", text.encode("utf-16-le")) for key, text in strings_by_property.items()
    ]
    return Storage(path, (Stream("__properties_version1.0", bytes(header_bytes) + table), *streams), tuple(storages))


def test_attached_messages_with_one_name_are_each_readable(monkeypatch):
    attachments = [
        build_msg_storage(
            8, {0x3001: "Offer"}, [build_msg_storage(24, {0x0037: "Offer", 0x1000: body})], "__attach_version1.0_#0"
        )
        for body in ("First price", "Second price")
    ]
    monkeypatch.setattr(outlook, "_load_storage", lambda data: build_msg_storage(32, {}, attachments))
    assert outlook.list_msg_attachments(b"") == [
        ("Offer.txt", b"Subject: Offer\n\nFirst price"),
        ("Offer (2).txt", b"Subject: Offer\n\nSecond price"),
    ]

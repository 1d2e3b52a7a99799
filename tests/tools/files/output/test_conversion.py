"""The `convert_file` tool."""

import datetime
import io

import openpyxl
import pptx
import pytest
from docx.opc.constants import RELATIONSHIP_TYPE
from PIL import Image

from tests.support.app_harness import DENY
from tests.support.documents_fixtures import build_docx, build_image, build_run_xml, build_xlsx
from tests.support.output_fixtures import read_pdf_pages, render_pdf_page, run_poppler, run_tool
from tests.support.web_fixtures import FakeSite


@pytest.fixture
def no_libreoffice(monkeypatch):
    monkeypatch.setattr("desktop.tools.documents.conversion.libreoffice.find_libreoffice", lambda: None)


@pytest.mark.parametrize(
    ("name", "data", "expected_text", "expected_notice"),
    [
        ("a.docx", build_docx(build_run_xml("Pay *now* or _later_")), "Pay *now* or _later_", "without its layout"),
        ("a.xlsx", build_xlsx(Costs=[["Item", "Sum"], ["tea", 4.5]]), "Costs Item Sum tea 4.5", "set anew"),
        ("a.csv", b'Item;Sum\n"a;b";4,50\n', "Item Sum a;b 4,50", ""),
        ("a.md", b"# Title\n\n**Bold**", "Title Bold", ""),
        ("a.txt", b"# Title\n**Bold**", "# Title **Bold**", ""),
        ("a.html", b"<h1>Title</h1><p>Body</p>", "Title Body", "set anew"),
        ("a.eml", b"From: a@example.org\nSubject: Hi\n\nBody", "Hi From: a@example.org Body", "mail's text"),
    ],
    ids=lambda value: value[:10] if isinstance(value, str) else "",
)
async def test_documents_become_pdf_without_libreoffice(
    harness, no_libreoffice, name, data, expected_text, expected_notice
):
    harness.write_file(f"Documents/{name}", data)
    turn = await run_tool(harness, "convert_file", path=name, output="out/a.pdf")
    assert read_pdf_pages(harness.documents / "out/a.pdf") == [expected_text]
    assert expected_notice in turn.card_text


def build_reviewed_docx():
    def add_comment(document):
        document.add_comment(document.add_paragraph().add_run("Terms"), "private")
        document.sections[0].footer.paragraphs[0].text = "Acme"

    tracked_xml = f"<w:del><w:r><w:delText>private</w:delText></w:r></w:del><w:ins>{build_run_xml('Price')}</w:ins>"
    return build_docx(tracked_xml + build_run_xml("private", "<w:vanish/>"), build=add_comment)


def build_xlsx_with_hidden_cells():
    def hide_cells(workbook, sheet):
        sheet.set_column(1, 1, options={"hidden": True})
        sheet.set_row(1, options={"hidden": True})

    return build_xlsx(hide_cells, Costs=[["Item", "private", "Sum"], ["private", 1, 2], ["tea", "private", 3]])


def build_pptx_with_notes():
    presentation = pptx.Presentation()
    visible, hidden = (presentation.slides.add_slide(presentation.slide_layouts[5]) for _ in range(2))
    visible.shapes.title.text = "Welcome"
    visible.notes_slide.notes_text_frame.text = hidden.shapes.title.text = "private"
    hidden.element.set("show", "0")
    presentation.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "build_file", "expected"),
    [
        ("a.docx", build_reviewed_docx, "Price Terms Acme"),
        ("a.xlsx", build_xlsx_with_hidden_cells, "Costs Item Sum tea 3"),
        ("a.pptx", build_pptx_with_notes, "[Slide 1] Welcome"),
    ],
)
async def test_a_file_that_is_set_anew_shows_nothing_hidden(harness, no_libreoffice, name, build_file, expected):
    harness.write_file(f"Documents/{name}", build_file())
    await run_tool(harness, "convert_file", path=name, output="a.pdf")
    assert read_pdf_pages(harness.documents / "a.pdf") == [expected]


async def test_csv_numbers_are_parsed_unless_the_decimal_mark_is_ambiguous(harness):
    harness.write_file("Documents/a.csv", "1204,5;1.204,5; 7.25;1.5E+03;1.204; x")
    turn = await run_tool(harness, "convert_file", path="a.csv", output="a.xlsx")
    [row] = openpyxl.load_workbook(harness.documents / "a.xlsx").active.values
    assert row == (1204.5, 1204.5, 7.25, 1500, "1.204", " x")
    assert "the decimal mark is unclear" in turn.card_text


async def test_a_photo_is_turned_upright_reduced_and_stripped_of_metadata(harness):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Camera maker"})
    harness.write_file("Documents/a.jpg", build_image((400, 200), "JPEG", exif=exif))
    await run_tool(harness, "convert_file", path="a.jpg", output="b.webp", max_pixels=100)
    with Image.open(harness.documents / "b.webp") as image:
        assert (image.format, image.size, dict(image.getexif())) == ("WEBP", (50, 100), {})


async def test_every_page_of_a_scan_goes_into_the_pdf(harness):
    pages = [Image.new("RGB", (40, 20), "blue")] * 2
    harness.write_file("Documents/a.tif", build_image(image_format="TIFF", save_all=True, append_images=pages))
    await run_tool(harness, "convert_file", path="a.tif", output="a.pdf")
    assert len(read_pdf_pages(harness.documents / "a.pdf")) == 3
    assert render_pdf_page(harness.documents / "a.pdf").getpixel((50, 50)) == pytest.approx((255, 0, 0), abs=4)
    assert "first of its 3" in (await run_tool(harness, "convert_file", path="a.tif", output="a.png")).card_text


async def test_csv_becomes_typed_cells_and_converts_back(harness):
    source = 'Code,Name,Sum,Day\r\n02134,"Zoë, ""Z""",4.5,2026-03-01\r\n90210,=1+1,-2,\r\n'
    harness.write_file("Documents/a.csv", source)
    await run_tool(harness, "convert_file", path="a.csv", output="a.xlsx")
    sheet = openpyxl.load_workbook(harness.documents / "a.xlsx").active
    assert list(sheet.values)[1:] == [
        ("02134", 'Zoë, "Z"', 4.5, datetime.datetime(2026, 3, 1)),
        ("90210", "=1+1", -2, None),
    ]
    assert sheet["B3"].data_type == "s"
    await run_tool(harness, "convert_file", path="a.xlsx", output="b.csv")
    assert (harness.documents / "b.csv").read_bytes().decode("utf-8-sig") == source.replace("=", "'=")


async def test_other_sheets_and_missing_formula_results_are_reported(harness):
    workbook = openpyxl.Workbook()
    workbook.active.append([1, "=A1+1"])
    workbook.create_sheet("Second").append(["x"])
    workbook.save(harness.documents / "a.xlsx")
    turn = await run_tool(harness, "convert_file", path="a.xlsx", output="a.csv")
    assert "no result for 1 formula" in turn.card_text and "The others are Second" in turn.card_text
    turn = await run_tool(harness, "convert_file", path="a.xlsx", output="a.csv", sheet="second")
    assert "replacing 1 file" in turn.card_text
    assert (harness.documents / "a.csv").read_text() == "x\n"


async def test_a_denied_or_impossible_conversion_writes_nothing(harness):
    harness.write_file("Documents/a.txt", "text")
    await run_tool(harness, "convert_file", DENY, path="a.txt", output="a.pdf")
    assert "cannot be converted to .png" in (await run_tool(harness, "convert_file", path="a.txt", output="a.png")).text
    assert [path.name for path in harness.documents.iterdir()] == ["a.txt"]


@pytest.mark.full
async def test_libreoffice_keeps_embedded_pictures_and_loads_no_linked_one(harness):
    local_picture = harness.write_file("Other/private.png", build_image((33, 33)))
    with FakeSite() as site:

        def add_pictures(document):
            document.add_picture(io.BytesIO(build_image((40, 20))))
            for url in (f"{site.url}/a.png", local_picture.as_uri()):
                blip = document.add_picture(io.BytesIO(build_image()))._inline.find(".//{*}blip")
                blip.attrib.clear()
                blip.link = document.part.relate_to(url, RELATIONSHIP_TYPE.IMAGE, is_external=True)

        harness.write_file("Documents/a.docx", build_docx(build_run_xml("Hello"), build=add_pictures))
        turn = await run_tool(harness, "convert_file", path="a.docx", output="a.pdf")
        assert site.requests == []
    assert "with LibreOffice" in turn.card_text
    image_lines = run_poppler("pdfimages", "-list", harness.documents / "a.pdf").splitlines()[2:]
    sizes = [line.split()[3:5] for line in image_lines]
    assert [b"40", b"20"] in sizes and [b"33", b"33"] not in sizes

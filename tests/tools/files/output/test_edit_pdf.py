"""The `edit_pdf` tool."""

import pypdf
import pytest

from tests.support.documents_fixtures import build_encrypted_pdf, build_image, build_pdf
from tests.support.output_fixtures import read_pdf_pages, render_pdf_page, run_poppler, run_tool


def build_pdf_from_objects(*objects):
    """The first of `objects` is the catalog, with the object number 1."""
    data = "%PDF-1.7\n"
    offsets = []
    for number, body in enumerate(objects, 1):
        offsets.append(f"{len(data):010} 00000 n \n")
        data += f"{number} 0 obj\n{body}\nendobj\n"
    size = len(objects) + 1
    trailer = f"trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{len(data)}\n%%EOF"
    return f"{data}xref\n0 {size}\n0000000000 65535 f \n{''.join(offsets)}{trailer}".encode()


def build_stream(content, entries="/Subtype/Form/BBox[0 0 99 99]/Resources<<>>"):
    return f"<<{entries}/Length {len(content)}>>\nstream\n{content}\nendstream"


FORM = build_pdf_from_objects(
    "<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R 5 0 R 6 0 R]"
    "/DA(/Helv 12 Tf 0 g)/DR<</Font<</Helv 8 0 R>>>>>>>>",
    "<</Type/Pages/Kids[3 0 R 9 0 R]/Count 2>>",
    "<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 400]/Resources<<>>/Annots[4 0 R 5 0 R 6 0 R]>>",
    "<</Subtype/Widget/FT/Tx/T(name)/MaxLen 10/Rect[10 300 200 320]>>",
    "<</Subtype/Widget/FT/Btn/T(agree)/Rect[10 200 30 220]/AP<</N<</Ja 7 0 R/Off 7 0 R>>>>>>",
    "<</Subtype/Widget/FT/Ch/Ff 131072/T(size)/Opt[(Small)(Large)]/Rect[10 100 200 120]>>",
    build_stream(""),
    "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
    "<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 400]/Resources<<>>>>",
)


@pytest.fixture
def sources(harness):
    harness.write_file("Documents/a.pdf", build_pdf("One", "Two"))
    harness.write_file("Documents/b.pdf", build_pdf("Three"))
    harness.write_file("Documents/form.pdf", FORM)
    harness.write_file("Documents/locked.pdf", build_encrypted_pdf())
    harness.write_file("Documents/sign.png", build_image())
    return ["a.pdf", "b.pdf"]


@pytest.mark.parametrize(
    ("pages", "expected"), [("", "One Two Three"), ("3,1,1", "Three One One"), ("3-2", "Three Two")]
)
async def test_sources_are_joined_and_pages_are_selected_in_order(harness, sources, pages, expected):
    await run_tool(harness, "edit_pdf", sources=sources, output="c.pdf", pages=pages)
    assert read_pdf_pages(harness.documents / "c.pdf") == expected.split()


async def test_split_writes_one_file_for_each_page(harness, sources):
    await run_tool(harness, "edit_pdf", sources=sources, output="parts/p.pdf", pages="2-", split=True)
    pages_by_name = {path.name: read_pdf_pages(path) for path in (harness.documents / "parts").iterdir()}
    assert pages_by_name == {"p-1.pdf": ["Two"], "p-2.pdf": ["Three"]}


async def test_an_extracted_page_carries_nothing_from_a_page_that_shares_its_resources(harness):
    page = "<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Resources 5 0 R/Contents {} 0 R>>"
    data = build_pdf_from_objects(
        *("<</Type/Catalog/Pages 2 0 R>>", "<</Type/Pages/Kids[3 0 R 4 0 R]/Count 2>>", page.format(6), page.format(7)),
        *("<</XObject<</A 8 0 R/B 9 0 R>>>>", build_stream("/A Do", ""), build_stream("/B Do", "")),
        *(build_stream("%public"), build_stream("%private")),
    )
    harness.write_file("Documents/a.pdf", data)
    await run_tool(harness, "edit_pdf", sources=["a.pdf"], output="b.pdf", pages="1")
    output = (harness.documents / "b.pdf").read_bytes()
    assert b"%public" in output and b"%private" not in output


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
async def test_a_stamp_is_placed_on_the_page_as_it_is_displayed(harness, sources, degrees):
    stamp = {"path": "sign.png", "page": 1, "left_percent": 60, "top_percent": 70, "width_percent": 20}
    await run_tool(harness, "edit_pdf", sources=["a.pdf"], output="a.pdf", rotate={"1": degrees}, stamps=[stamp])
    path = harness.documents / "a.pdf"
    image = render_pdf_page(path)
    red_pixels = [(x, y) for x in range(100) for y in range(100) if image.getpixel((x, y)) == (255, 0, 0)]
    assert min(red_pixels) == pytest.approx((60, 70), abs=1) and max(red_pixels)[0] == pytest.approx(80, abs=1)
    assert ["Page", "rot:", str(degrees % 360)] in map(str.split, run_poppler("pdfinfo", path).decode().splitlines())
    assert await harness.undo_latest_turn() == [] and path.read_bytes() == build_pdf("One", "Two")


@pytest.mark.parametrize("arguments", [{}, {"pages": "1"}, {"sources": ["form.pdf", "form.pdf"]}])
async def test_a_form_is_filled(harness, sources, arguments):
    fields = {"name": "Zoë Lee", "agree": True, "size": "large"}
    turn = await run_tool(harness, "edit_pdf", **{"sources": ["form.pdf"], **arguments}, output="c.pdf", fields=fields)
    first_page, *other_pages = read_pdf_pages(harness.documents / "c.pdf")
    assert "Zoë Lee" in first_page and "Large" in first_page and not any(other_pages)
    assert pypdf.PdfReader(harness.documents / "c.pdf").get_fields()["agree"]["/V"] == "/Ja"
    assert "name: Zoë Lee" in turn.card_text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pages": "1-3"}, "There is no page 1-3. The sources have 2 pages"),
        ({"pages": "first"}, "not a list of pages"),
        ({"rotate": {"1": 45}}, "Use 90, 180 or 270"),
        ({"fields": {"surname": "x"}}, "It has: 'name'; 'agree' (Ja); 'size' (Small or Large)"),
        ({"fields": {"size": "Huge"}}, "not a choice"),
        ({"fields": {"name": "x" * 11}}, "at most 10 characters"),
        ({"stamps": [{"path": "sign.png", "page": 1, "left_percent": 90, "top_percent": 0}]}, "would not fit"),
        ({"sources": ["a.pdf"], "fields": {"name": "x"}}, "no form fields"),
        ({"sources": ["sign.png"]}, "convert_file first"),
        ({"sources": ["locked.pdf"]}, "locked with a password"),
    ],
)
async def test_invalid_arguments_are_an_error(harness, sources, arguments, expected):
    turn = await run_tool(harness, "edit_pdf", **{"sources": ["form.pdf"], "output": "c.pdf", **arguments})
    assert expected in turn.text
    assert not turn.approval_requests

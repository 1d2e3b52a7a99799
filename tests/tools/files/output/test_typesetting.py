"""`write_file` for PDF files and presentations."""

import io
import re

import openpyxl
import pptx
import pytest

from tests.support.app_harness import DENY
from tests.support.documents_fixtures import build_image, read_zip_parts, replace_in_zip_part
from tests.support.output_fixtures import read_pdf_pages, run_poppler, run_tool

CHART = "```chart {} Sales\n| Quarter | Revenue |\n|---|---|\n| Q1 | £1,200 |\n| =A1 | £900 |\n```\n"
DECK = f"# Review\nJanuary\n\n# Points\n- One\n  - Two\nNotes: Say hello\n\n# Trend\n{CHART.format('column')}"


async def test_a_pdf_is_tagged_and_has_its_text_in_any_script(harness):
    harness.write_file("Documents/logo one.png", build_image())
    texts = [
        '#read("/etc/passwd") $x$ @label 5*3*2',
        "Привет, 日本語",
        "a.rather.long.mail.address@subdomain.example.org",
    ]
    content = "\n\n".join(["# Report", *texts, "| A | B |\n|---|---|\n| tea | 4.50 |", "![Logo](logo%20one.png)"])
    turn = await run_tool(harness, "write_file", path="a.pdf", content=f"{content}\n\n\\newpage\n\nLast")
    path = harness.documents / "a.pdf"
    first_page, last_page = read_pdf_pages(path)
    assert [text for text in [*texts, "tea 4.50"] if text not in first_page] == []
    assert last_page == "Last 2/2"
    assert re.search(rb"Title: +Report\n.*Tagged: +yes", run_poppler("pdfinfo", path), re.DOTALL)
    assert re.search(rb"image +40 +20", run_poppler("pdfimages", "-list", path))
    assert "+Report" in turn.card_text
    assert await harness.undo_latest_turn() == [] and not path.exists()


async def test_a_pdf_draws_each_kind_of_chart_and_keeps_every_column_of_a_wide_table(harness):
    header = [f"Column{index}" for index in range(24)]
    charts = "".join(CHART.format(kind) for kind in ("column", "bar", "line", "pie"))
    await run_tool(harness, "write_file", path="a.pdf", content=f"|{'|'.join(header)}|\n{'|-' * 24}|\n\n{charts}")
    text = " ".join(read_pdf_pages(harness.documents / "a.pdf"))
    assert " ".join(header) in text
    assert text.count("£1,200") == 4


async def test_a_character_that_no_font_has_is_reported_on_the_card(harness):
    turn = await run_tool(harness, "write_file", path="a.pdf", content="Name \U0010fffd")
    assert "empty boxes" in turn.card_text and "empty boxes" in turn.text


@pytest.mark.parametrize("name", ["a.pdf", "a.pptx"])
async def test_only_a_generated_file_can_be_written_again(harness, name):
    await run_tool(harness, "write_file", path=name, content="# Old")
    turn = await run_tool(harness, "write_file", path=name, content="# New")
    assert re.search(r"-.*Old\n\+.*New", turn.card_text)
    path = harness.documents / name
    data = path.read_bytes()
    path.write_bytes(
        data + b"\n" if name == "a.pdf" else replace_in_zip_part(data, "ppt/slides/slide1.xml", "New", "X")
    )
    assert "would lose its design" in (await run_tool(harness, "write_file", path=name, content="# Third")).text


async def test_a_picture_outside_the_granted_directories_needs_approval_even_for_its_error(harness):
    harness.write_file("Other/a.png", b"not an image")
    turn = await run_tool(harness, "write_file", DENY, path="a.pdf", content="![](~/Other/a.png)")
    assert "Other/a.png" in turn.card_text and "not a picture" not in turn.text


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.pdf", "![](~/.ssh/a.png)", "is protected"),
        ("a.pdf", "![](https://example.org/a.png)", "download_file"),
        ("a.pdf", CHART.format("radar"), "column, bar, line, pie"),
        ("a.pdf", CHART.format("bar").replace("£900", "many"), "'many' is not a number"),
        ("a.pdf", "| a |\n|---|\n| x | y |", "Line 3 has 2 cells"),
        ("a.pptx", "No heading", "Start each slide"),
    ],
)
async def test_invalid_content_is_an_error(harness, name, content, expected):
    assert expected in (await run_tool(harness, "write_file", path=name, content=content)).text
    assert not list(harness.documents.iterdir())


async def test_slides_use_layouts_notes_and_native_charts(harness):
    await run_tool(harness, "write_file", path="a.pptx", content=DECK)
    cover, points, trend = pptx.Presentation(harness.documents / "a.pptx").slides
    assert [slide.slide_layout.name for slide in (cover, points)] == ["Title Slide", "Title and Content"]
    assert [(line.text, line.level) for line in points.placeholders[1].text_frame.paragraphs] == [
        ("One", 0),
        ("Two", 1),
    ]
    assert points.notes_slide.notes_text_frame.text == "Say hello"
    [chart] = [shape.chart for shape in trend.shapes if shape.has_chart]
    assert chart.series[0].values == (1200, 900)
    cell = openpyxl.load_workbook(io.BytesIO(chart.part.chart_workbook.xlsx_part.blob)).active["A3"]
    assert (cell.value, cell.data_type) == ("=A1", "s")


async def test_long_text_and_tables_continue_on_more_slides_and_stay_on_them(harness):
    items = [f"Item {number}" for number in range(30)]
    content = "# Text\n- " + "\n- ".join(items) + "\n\n# Table\n| Name |\n|---|\n| " + " |\n| ".join(items) + " |"
    turn = await run_tool(harness, "write_file", path="a.pptx", content=content)
    presentation = pptx.Presentation(harness.documents / "a.pptx")
    shapes = [shape for slide in presentation.slides for shape in slide.shapes]
    assert re.findall(r"Item \d+", "".join(shape.element.xml for shape in shapes)) == items * 2
    assert max(shape.top + shape.height for shape in shapes) < presentation.slide_height
    assert "continues on" in turn.card_text


async def test_a_template_gives_its_design_but_not_its_slides(harness):
    template = pptx.Presentation()
    template.slide_layouts[1].name = "House style"
    template.slides.add_slide(template.slide_layouts[1]).shapes.title.text = "Confidential"
    template.save(buffer := io.BytesIO())
    data = replace_in_zip_part(buffer.getvalue(), "[Content_Types].xml", "presentation.main", "template.main")
    harness.write_file("Documents/house.potx", data)
    await run_tool(harness, "write_file", path="a.pptx", content=DECK, template="house.potx")
    path = harness.documents / "a.pptx"
    assert [slide.slide_layout.name for slide in pptx.Presentation(path).slides] == [
        "Title Slide",
        *["House style"] * 2,
    ]
    assert not any(b"Confidential" in part for part in read_zip_parts(path.read_bytes()).values())


@pytest.mark.full
async def test_libreoffice_opens_the_slides(harness):
    await run_tool(harness, "write_file", path="a.pptx", content=DECK)
    assert "with LibreOffice" in (await run_tool(harness, "convert_file", path="a.pptx", output="a.pdf")).text
    cover, _, trend = read_pdf_pages(harness.documents / "a.pdf")
    assert cover == "Review January" and "£1,200" in trend

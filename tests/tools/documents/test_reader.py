import base64
import io
import re
import struct

import pptx
import pytest
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from desktop.agent.tool import ToolError
from desktop.tools.documents.reader import extract_document_text, read_document
from tests.support import documents_fixtures
from tests.support.documents_fixtures import SCANNED_PAGE_CONTENT, build_docx, build_image, build_pdf, build_run_xml


def decode_image(attachment):
    return Image.open(io.BytesIO(base64.b64decode(attachment.image_base64)))


def test_pagination_returns_each_pdf_page_once():
    data = build_pdf(*(f"Words of page {n}." for n in range(1, 61)))
    page_numbers = []
    offset = 1
    while offset:
        text = read_document(data, "a.pdf", offset, max_characters=600).text
        assert len(text) <= 600
        page_numbers += map(int, re.findall(r"Words of page (\d+)", text))
        offset = int(match[1]) if (match := re.search(r"offset=(\d+)", text)) else 0
    assert page_numbers == list(range(1, 61))
    assert read_document(data, "a.pdf", 7, 1).text == (
        "[Page 7]\nWords of page 7.\n[Pages 7-7 of 60. To read on, use offset=8.]"
    )
    with pytest.raises(ToolError, match="only 60 pages"):
        read_document(data, "a.pdf", 61)


def test_scanned_pages_are_rendered_as_images_and_blank_pages_are_not():
    stamped_page = SCANNED_PAGE_CONTENT + b"BT /F 8 Tf 20 20 Td (Scanned by an app) Tj ET"
    data = build_pdf("Typed.", SCANNED_PAGE_CONTENT, "", stamped_page)
    output = read_document(data, "a.pdf")
    assert [image.name for image in output.images] == ["a.pdf, page 2", "a.pdf, page 4"]
    assert "[Page 2]\n[This page has no text" in output.text
    assert "[Page 3]\n[This page is blank" in output.text
    red, green, _ = decode_image(output.images[0]).getpixel((99, 99))
    assert red > 250
    assert green < 5
    assert "no text" in extract_document_text(data, "a.pdf")
    assert read_document(build_pdf(*[SCANNED_PAGE_CONTENT] * 6), "a.pdf").text.endswith("use offset=6.]")


def test_cells_of_a_sparse_pdf_table_stay_under_their_headings():
    cells = [(72, 700, "Item"), (250, 700, "Debit"), (400, 700, "Credit")]
    cells += [(72, 680, "Rent"), (250, 680, "900"), (72, 660, "Salary"), (400, 660, "2500")]
    _, header, rent, salary = extract_document_text(build_pdf(cells), "a.pdf").split("\n")
    assert (rent.index("900"), salary.index("2500")) == (header.index("Debit"), header.index("Credit"))


def test_a_word_broken_across_lines_is_joined_but_a_code_keeps_its_hyphen():
    assert "confirming order INV-2024" in extract_document_text(
        build_pdf("We are con-\nfirming order INV-\n2024 today"), "a.pdf"
    )


def test_an_arabic_ligature_keeps_its_letters_in_order():
    mapping = "3 beginbfchar <41> <0645> <42> <06440627> <43> <0633> endbfchar"
    data = build_pdf(
        "ABC",
        font_extra="/ToUnicode 4 0 R",
        objects=[documents_fixtures.build_pdf_stream(f"begincmap {mapping} endcmap")],
    )
    assert extract_document_text(data, "a.pdf") == "[Page 1]\nسلام"


def test_pdf_form_fields_and_comments_are_extracted():
    field = "<</Type/Annot/Subtype/Widget/FT/Tx/T(Town)/V(Leeds)/Rect[0 0 99 20]>>"
    note = "<</Type/Annot/Subtype/Text/Contents(Check this)/Rect[0 0 9 9]>>"
    extras = {"page_extra": "/Annots[4 0 R 5 0 R]", "catalog_extra": "/AcroForm<</Fields[4 0 R]>>"}
    text = extract_document_text(build_pdf("Form", objects=[field, note], **extras), "a.pdf")
    assert text == "[Page 1]\nForm\n[Form field Town: Leeds]\n[Comment: Check this]"


def test_all_visible_word_content_is_extracted():
    def populate(document):
        document.add_heading("Terms", 2)
        for text, style in [("Pay", "List Number"), ("soon", "List Bullet"), ("Leave", "List Number")]:
            paragraph = document.add_paragraph(text, style)
        document.add_comment(paragraph.runs[0], "Too harsh?", "Legal")
        table = document.add_table(2, 3)
        table.cell(0, 0).merge(table.cell(0, 1)).text = "Wide"
        table.cell(0, 2).text = "a|b"
        document.sections[0].footer.paragraphs[0].text = "Draft"

    text_box = f"<w:txbxContent><w:p>{build_run_xml('Boxed')}</w:p></w:txbxContent>"
    data = build_docx(
        (
            f"{build_run_xml('Due in ')}<w:del><w:r><w:delText>60</w:delText></w:r></w:del><w:ins>"
            f"{build_run_xml('30')}</w:ins>"
        ),
        f"<w:sdt><w:sdtContent>{build_run_xml('Filled')}</w:sdtContent></w:sdt>",
        (
            f"<w:r><mc:AlternateContent><mc:Choice>{text_box}</mc:Choice><mc:Fallback>"
            f"{text_box}</mc:Fallback></mc:AlternateContent></w:r>"
        ),
        build=populate,
    )
    assert list(filter(None, extract_document_text(data, "a.docx").split("\n"))) == [
        *[
            "Due in [Deleted: 60][Inserted: 30]",
            "Filled",
            "Boxed",
            "## Terms",
            "1. Pay",
            "- soon",
            "2. Leave[Comment 0]",
        ],
        *["| Wide |  | a\\|b |", "| --- | --- | --- |", "|  |  |  |"],
        *["[Footer] Draft", "[Comment 0, by Legal] Too harsh?"],
    ]


def test_multilevel_list_numbering_matches_word():
    levels = "".join(
        f'<w:lvl w:ilvl="{n}"><w:start w:val="1"/>'
        f'<w:numFmt w:val="{number_format}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for n, (number_format, text) in enumerate([("decimal", "%1."), ("decimal", "%1.%2"), ("lowerRoman", "(%3)")])
    )
    numbering_xml = f'<w:abstractNum w:abstractNumId="77">{levels}</w:abstractNum>'
    numbering_xml += '<w:num w:numId="77"><w:abstractNumId w:val="77"/></w:num></w:numbering>'
    clause = '<w:pPr><w:numPr><w:ilvl w:val="{}"/><w:numId w:val="77"/></w:numPr></w:pPr>' + build_run_xml("x")
    data = build_docx(*map(clause.format, [0, 1, 1, 2, 2, 2, 2, 0, 1]))
    text = extract_document_text(
        documents_fixtures.replace_in_zip_part(data, "word/numbering.xml", "</w:numbering>", numbering_xml), "a.docx"
    )
    assert text.split()[::2] == ["1.", "1.1", "1.2", "(i)", "(ii)", "(iii)", "(iv)", "2.", "2.1"]


def test_raised_pdf_digits_become_superscripts():
    page_content = b"BT /F 12 Tf 72 720 Td (Pay 40.50) Tj /F 7 Tf 4 Ts (12) Tj /F 12 Tf 0 Ts ( by 2026) Tj ET"
    assert extract_document_text(build_pdf(page_content), "a.pdf") == "[Page 1]\nPay 40.50¹² by 2026"


def test_slides_are_extracted_in_presentation_order_with_charts_and_notes():
    presentation = pptx.Presentation()
    for title in ("Moved last", "Sales"):
        slide = presentation.slides.add_slide(presentation.slide_layouts[5])
        slide.shapes.title.text = title
    slide.notes_slide.notes_text_frame.text = "Go slowly"
    chart_data = CategoryChartData()
    chart_data.categories = ["North", "South"]
    chart_data.add_series("2026", [3, 4])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, chart_data)
    # WORKAROUND: python-pptx has no public API for reordering slides.
    slide_ids = presentation.slides._sldIdLst
    slide_ids.append(slide_ids[0])
    buffer = io.BytesIO()
    presentation.save(buffer)
    assert extract_document_text(buffer.getvalue(), "a.pptx") == (
        "[Slide 1]\nSales\n[Chart]\n| 2026 | North: 3 | South: 4 |\n[Notes] Go slowly\n\n[Slide 2]\nMoved last"
    )


def build_opendocument(kind, body, styles=""):
    namespaces = " ".join(
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "text", "table")
    )
    body_xml = f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    content = f"<office:document-content {namespaces}>{styles}{body_xml}"
    parts = {"mimetype": f"application/vnd.oasis.opendocument.{kind}", "META-INF/manifest.xml": "<manifest/>"}
    return documents_fixtures.build_zip(parts | {"content.xml": f"{content}</office:document-content>"})


def test_opendocument_text_and_spreadsheet_are_extracted():
    text = "<text:h>Plan</text:h><text:p>a<text:tab/><text:span>b</text:span>c</text:p>"
    assert extract_document_text(build_opendocument("text", text), "a.odt") == "# Plan\na\tbc"
    cells = '<table:table-cell/><table:table-cell office:value-type="date" office:date-value="2026-03-05"/>'
    table = f'<table:table table:name="S"><table:table-row>{cells}</table:table-row></table:table>'
    assert extract_document_text(build_opendocument("spreadsheet", table), "a.ods").splitlines() == [
        "## S",
        "[Only values are read from this format. Save it as .xlsx for formulas, notes, drawings and hidden marks.]",
        "1:  | 2026-03-05",
    ]


def test_odt_formatting_links_and_header_are_extracted():
    style_properties = {"Up": 'text-position="super 58%"', "Out": 'text-line-through-style="solid"'}
    styles = "".join(
        f'<style name="{name}"><text-properties {properties}/></style>' for name, properties in style_properties.items()
    )
    data = build_opendocument(
        "text",
        '<text:p>10<text:span text:style-name="Up">2</text:span> for <text:span text:style-name="Out">40</text:span>55'
        ', <text:a href="https://a.example">see</text:a></text:p>',
        f"<office:automatic-styles>{styles}</office:automatic-styles>",
    )
    page = "<master-page><header><p>Ref 7</p></header><footer><p/></footer></master-page>"
    data = documents_fixtures.build_zip(
        documents_fixtures.read_zip_parts(data)
        | {"styles.xml": f"<styles><master-styles>{page * 2}</master-styles></styles>"}
    )
    assert extract_document_text(data, "a.odt") == "10^2 for ~~40~~55, see (https://a.example)\n[Header] Ref 7"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"Zo\'eb \u8364? \u-10179?\u-8704?\par C:\\super x^y", "Zoë € 😀\nC:\\super x^y"),
        (r"{\f1 \'c4\'e0}", "Да"),
        (
            r"Rent {\deleted\revauthdel1 900}{\revised 950}",
            "Rent 950\n[Left out of this RTF text: the marks of tracked changes, which are shown as accepted.]",
        ),
        (r"10{\super 2} on the 1\super st\nosupersub", "10^2 on the 1st"),
        (r"{\b\strike\i 40}55, \strike \strikec0 1\strike0 2", "~~40~~55, ~~1~~2"),
        (r"Fee{\*\footnote\pard Monthly.}", "Fee [Footnote] Monthly."),
        (r"{\shp{\*\shpinst{\sp{\sn a}{\sv 1}}{\shptxt Box\par}}{\shprslt Box}}Body", "Box\nBody"),
    ],
)
def test_rtf_text_is_extracted(source, expected):
    data = rb"{\rtf1\ansi{\fonttbl{\f0\fcharset0 Arial;}{\f1\fcharset204 Arial;}}%s}" % source.encode()
    assert read_document(data, "a.rtf").text == read_document(data, "a.doc").text == expected


def test_eml_text_is_extracted():
    mail = b"From: a@example.org\r\nSubject: =?utf-8?q?Caf=C3=A9?=\r\nContent-Type: text/html\r\n\r\n<p>Hi <b>you</b>"
    text = read_document(mail, "a.eml").text
    assert "Café" in text
    assert "Hi you" in text


def test_photo_is_rotated_scaled_and_stripped_of_exif():
    exif = Image.Exif()
    exif[0x0112] = 6  # Orientation: rotated by 90 degrees.
    exif[0x8825] = {1: "N"}  # GPS data.
    exif[0x8769] = {0x9003: "2025:08:01 10:00:00"}  # DateTimeOriginal.
    output = read_document(build_image((4000, 2000), "JPEG", exif=exif), "a.jpg")
    assert (decode_image(output.images[0]).size, output.images[0].media_type) == ((784, 1568), "image/jpeg")
    assert not decode_image(output.images[0]).getexif()
    assert "taken 2025-08-01 10:00:00" in output.text


@pytest.mark.parametrize(
    ("kind", "mode", "colour", "expected"),
    [
        ("PNG", "RGBA", (0, 0, 0, 0), 255),
        ("PNG", "I;16", 0x8000, 128),
        ("JPEG", "CMYK", (0, 0, 0, 255), 0),
        ("GIF", "L", 90, 90),
        ("BMP", "1", 1, 255),
        ("TIFF", "L", 90, 90),
        ("WEBP", "RGB", "white", 255),
    ],
)
def test_common_image_formats_are_converted_to_png_or_jpeg(kind, mode, colour, expected):
    (image,) = read_document(build_image(image_format=kind, mode=mode, colour=colour), f"a.{kind}").images
    assert image.media_type == f"image/{decode_image(image).format.lower()}"
    assert decode_image(image).format in ("PNG", "JPEG")
    assert decode_image(image).getpixel((0, 0)) == (expected,) * 3


@pytest.mark.parametrize(
    ("data", "name", "expected"),
    [
        (build_pdf("Hello"), "download", "[Page 1]\nHello"),
        (b"\r\n" + build_pdf("Hello"), "A.PDF", "[Page 1]\nHello"),
        (build_docx(build_run_xml("Hello")), "old.doc", "Hello"),
        (b"<table><tr><td>a<td>b</table>", "bank.xls", "| a | b |"),
        (b"a\tb\r\n", "bank.xls", "a\tb"),
        (b"", "a.docx", "(The file is empty.)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_format_is_detected_from_content_despite_the_extension(data, name, expected):
    assert read_document(data, name).text == expected


def test_bad_image_metadata_checksum_is_ignored():
    data = build_image()
    assert read_document(data[:33] + b"\0\0\0\3tEXta\0b\0\0\0\0" + data[33:], "a.png").images


def build_zip_bomb():
    data = bytearray(build_docx())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 2_000_000_000)  # The declared uncompressed size.
    return bytes(data)


@pytest.mark.parametrize(
    ("name", "build_file", "expected"),
    [
        ("a.pdf", documents_fixtures.build_encrypted_pdf, "locked with a password"),
        ("a.xlsx", lambda: documents_fixtures.build_ole_container("EncryptedPackage"), "locked with a password"),
        ("a.pdf", lambda: build_pdf("x")[:60], "damaged"),
        ("a.docx", lambda: build_docx()[:2000], "damaged"),
        ("a.docx", lambda: b"just words", "damaged"),
        (
            "a.xlsx",
            lambda: documents_fixtures.replace_in_zip_part(
                documents_fixtures.build_xlsx(S=[[1]]), "xl/worksheets/sheet1.xml", "</worksheet>", ""
            ),
            "damaged",
        ),
        ("a.png", lambda: build_image()[:50], "damaged"),
        ("a.doc", lambda: documents_fixtures.build_ole_container("WordDocument"), "damaged"),
        ("a.pages", lambda: documents_fixtures.build_zip({"a": "b"}), "unsupported"),
        ("a.heic", lambda: b"\0\0\0\x18ftypheic" + bytes(range(256)), "damaged"),
        ("a.psd", lambda: b"8BPS\0\1\0\0" + bytes(range(256)), "unsupported.*JPEG"),
        ("a.docx", build_zip_bomb, "unpacks to more than the limit of 1.5 GB"),
        ("a.png", lambda: build_image((20_000, 13_000), mode="1", colour=0), "250 megapixels"),
    ],
)
def test_error_for_an_unreadable_file_names_the_cause(name, build_file, expected):
    with pytest.raises(ToolError, match=f"^{name} .*{expected}"):
        read_document(build_file(), name)


def test_external_xml_entities_are_not_resolved(tmp_path):
    secret_path = tmp_path / "secret"
    secret_path.write_text("hunter2")
    data = documents_fixtures.replace_in_zip_part(
        build_docx(build_run_xml("a HERE")), "word/document.xml", "HERE", "&x;"
    )
    doctype = f'<!DOCTYPE d [<!ENTITY x SYSTEM "{secret_path.as_uri()}">]><w:document'
    assert (
        extract_document_text(
            documents_fixtures.replace_in_zip_part(data, "word/document.xml", "<w:document", doctype), "a.docx"
        )
        == "a "
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("MEDRPT-*.pdf", r"recognised by OCR(?s:.*)Blood Pressure +142/88 mmHg +120/80 mmHg +ELEVATED"),
        ("RECEIPT-*.pdf", r"TOTAL +\$821\.14"),
        ("REPAIR-*.pdf", r"GRAND TOTAL +5,738"),
        ("SPARSE-*.pdf", r"SKU-9201 {15,}780 +778 {15,}OK"),
        ("test.pdf", "While there is contemporaneous exploration of multi-agent approaches"),
        ("test.docx", r"## d666f1f7(?s:.*)\| 13 \| 14 \| 49e168b7"),
        ("test_with_comment.docx", "This is a test comment. 12df-321a"),
        ("test.pptx", r"\| 1b92870d(?s:.*)\[Chart\] a3f6004b(?s:.*)Sub comment 2"),
        ("test.xls", r"14: 58 \| 6ff4173b(?s:.*)## 09060124"),
        ("test.xlsx", r"14: 58 \| 6ff4173b(?s:.*)## 09060124"),
        ("test.jpg", "1615 × 1967 pixels"),
        ("test_blog.html", r"Large language models \(LLMs\) are powerful tools"),
        ("test_wikipedia.html", "Microsoft was founded by Bill Gates and Paul Allen"),
        ("test_mskanji.csv", "髙橋淳,35,名古屋"),
        ("002-*.pdf", "Lorem ipsum dolor sit amet"),
        ("GeoTopo-*.pdf", "Einführung in die(?s:.*)of 117"),
        ("habibi.pdf", "habibi حَبيبي"),
        ("pdflatex-4-pages.pdf", r"“Huardest gefburn”(?s:.*)\[Page 4\]"),
        ("pdflatex-forms.pdf", "Form field Check: Off"),
    ],
)
def test_public_samples_are_extracted(shared_data, name, expected):
    (path,) = shared_data.glob(f"documents/*/{name}")
    assert re.search(expected, read_document(path.read_bytes(), path.name).text)


def test_superscript_and_strikethrough_are_marked():
    superscript = '<w:vertAlign w:val="superscript"/>'
    strikethrough = "<w:strike/>"
    runs = (
        build_run_xml("10")
        + build_run_xml("2", superscript)
        + build_run_xml(" 1")
        + build_run_xml("st", superscript)
        + build_run_xml("$5", strikethrough)
        + build_run_xml("$4", '<w:strike w:val="0"/>')
    )
    page = b"10<sup>2</sup> 1<sup>st</sup><del>$5</del>$4"
    assert (
        extract_document_text(build_docx(runs), "a.docx") == extract_document_text(page, "a.html") == "10^2 1st~~$5~~$4"
    )

"""Content that is easy to drop or misread, in each format."""

import base64
import gzip
import struct
from pathlib import Path

import compressed_rtf
import pytest
from asn1crypto import cms

from desktop.agent.tool import ToolError
from desktop.tools.documents.email.message import ParsedMessage
from desktop.tools.documents.reader import extract_document_text, read_document
from desktop.tools.documents.spreadsheet.display import list_displayed_texts
from desktop.tools.documents.spreadsheet.values import EPOCH
from tests.support.documents_fixtures import build_docx, build_pdf, build_run_xml, build_xlsx, build_zip
from tests.support.ole_files import build_ole_file

FIXTURES = Path(__file__).parents[2] / "fixtures" / "reading"
SYMBOLS = ["Dose: 50 µg", "Age ≥ 18", "☑ Yes ☐ No"]
TRACKED_CHANGES = [
    "4. Either party may end this agreement on 7 days notice.[Inserted by Northwind Legal:  No fee is due",
    "[Deleted by Northwind Legal:  The Consultant keeps his pre-existing tools.]",
]
EXPECTED_TEXTS = {
    **dict.fromkeys(("symbols.docx", "symbols.doc"), SYMBOLS),
    **dict.fromkeys(("agreement-tracked.docx", "agreement-tracked.doc"), TRACKED_CHANGES),
    **dict.fromkeys(("hidden-text.docx", "hidden-text.doc"), ("Fee: 500. [Hidden: Walk-away price 300.]",)),
    **dict.fromkeys(("xml2003-compact.xls", "xml2003-indented.xls"), ("2: Bolts | 12 | 340",)),
    **dict.fromkeys(("smime-detached.eml", "smime-opaque.eml"), ("\n\nThe contract is approved.",)),
    **dict.fromkeys(("plain-stub-short.eml", "plain-stub-long.eml"), ("14 February",)),
    "lease.doc": ["# Lease", "£950", "| Refund |  | 250 |", "- Keys\n\n1. Pay", "[Header or footer] Draft"],
    "equations.docx": ["Share: 1/2", "Area: 10^2", "Side: sqrt(49)"],
    "altchunk.docx": ["Valid until 30 April."],
    "picture-only.docx": ["[Image]"],
    "merged-cells.xlsx": ["3:  | 20 [Merged: A2:A3]\n4:  | 40"],
    "merged.xls": ["2:  | 2 [Merged: A1:A2]"],
    "hidden-column.xlsx": ["[Hidden columns: E]"],
    "mileage.xlsx": ["[Table Miles: A1:D11]"],
    "textbox-strikeout.xlsx": ["[Text box: Payment due in 14 days]", "250\n3: Order 18 | 400 [Struck out: A3, B3]"],
    "link.pdf": ["[Link: Pay this invoice online (https://pay.example.org/i/881)]"],
    "cp1252-degrees.csv": ["21°C", "cp1252 was assumed"],
    "cp1252-micrograms.csv": ["50 µg"],
    "cp1252-pounds.csv": ["£1.50"],
    "utf8-with-cp1252-line.csv": ["Müller,Köln", "Ren\ufffd,Nice", "Invalid bytes"],
}


def read_fixture(name):
    return read_document((FIXTURES / name).read_bytes(), name).text


@pytest.mark.parametrize("name", EXPECTED_TEXTS)
def test_fixture_has_the_expected_text(name):
    text = read_fixture(name)
    assert [expected for expected in EXPECTED_TEXTS[name] if expected not in text] == []


def test_ppt_has_slides_table_cells_and_notes():
    text = extract_document_text(gzip.decompress((FIXTURES / "plan.ppt.gz").read_bytes()), "plan.ppt")
    assert text.startswith(
        "[Slide 1]\nCafé plan\nRegion\nSales\nNorth\n120\n[Notes] Mention the deposit\n\n[Slide 2]\nСпасибо\n"
    )


@pytest.mark.parametrize("name", ["table-upright.pdf", "table-sideways.pdf", "table-rotate90.pdf"])
def test_pdf_amounts_stay_under_their_headings(name):
    _, header, refund, power, _ = read_fixture(name).splitlines()
    assert (refund.index("250.00"), power.index("80.00")) == (header.index("Credit"), header.index("Debit"))


def test_pdf_superscripts_do_not_split_a_row():
    assert read_fixture("table-superscripts.pdf").splitlines()[-1].split() == ["2026", "4,100¹", "5,200²", "6,300³"]


def test_pdf_attachments_are_named():
    names = "/Names<</EmbeddedFiles<</Names[(terms.xml) 4 0 R]>>>>"
    data = build_pdf("Invoice", catalog_extra=names, objects=["<</Type/Filespec/F(terms.xml)>>"])
    assert extract_document_text(data, "a.pdf") == "[Page 1]\nInvoice\n[Attached file, not read: terms.xml]"


def build_field_xml(instruction, text):
    begin, separate, end = (f'<w:r><w:fldChar w:fldCharType="{name}"/></w:r>' for name in ("begin", "separate", "end"))
    return f"{begin}<w:r><w:instrText>{instruction}</w:instrText></w:r>{separate}{build_run_xml(text)}{end}"


def build_equation_xml(content):
    content = content.replace("{", "<m:r><m:t>").replace("}", "</m:t></m:r>")
    return f'<m:oMath xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math">{content}</m:oMath>'


@pytest.mark.parametrize(
    ("paragraph_xml", "expected"),
    [
        (build_field_xml('HYPERLINK "https://example.org/a"', "Pay"), "Pay (https://example.org/a)"),
        (build_field_xml(r'HYPERLINK \l "top"', "Top"), "Top"),
        (build_run_xml("m", '<w:rFonts w:ascii="Symbol"/>'), "µ"),
        ('<w:r><w:sym w:font="Webdings" w:char="F021"/></w:r>', "[Webdings character 21]"),
        ("<w:r><w:object/></w:r>", "[Embedded object, not read]"),
        (build_run_xml("Shown", '<w:vanish w:val="0"/>'), "Shown"),
        (build_equation_xml("{3}<m:f><m:num>{1}</m:num><m:den>{2}</m:den></m:f>"), "3 1/2"),
        (build_equation_xml("<m:f><m:num>{a+b}</m:num><m:den>{2c}</m:den></m:f>"), "(a+b)/(2c)"),
        (build_equation_xml("<m:rad><m:deg>{3}</m:deg><m:e>{8}</m:e></m:rad>"), "root(3, 8)"),
    ],
    ids=lambda value: value[-16:],
)
def test_word_inline_content(paragraph_xml, expected):
    assert extract_document_text(build_docx(paragraph_xml), "a.docx") == expected


def test_partly_struck_cell_and_page_header_are_reported():
    def populate(workbook, sheet):
        sheet.write_rich_string("A2", workbook.add_format({"font_strikeout": True}), "90", " 30 days")
        sheet.set_header("&CDraft && final")

    assert extract_document_text(build_xlsx(populate, S=[["Terms"]]), "a.xlsx").splitlines() == [
        *("## S", "[Header] Draft & final", "1: Terms", '2: 90 30 days [Struck out: "90" in A2]')
    ]


@pytest.mark.parametrize(
    ("number", "format_code", "expected"),
    [
        (1234.505, '"£"#,##0.00', "£1,234.51"),
        (-1234.5, "#,##0.00_);[Red](#,##0.00)", "(1,234.50)"),
        (0.125, "0%", "13%"),
        (2_500_000, '0.0,,"m"', "2.5m"),
        (46086.5625, "dddd d mmmm yyyy h:mm AM/PM", "Thursday 5 March 2026 1:30 PM"),
        (46086, "dd/mm/yy", "05/03/26"),
    ],
)
def test_displayed_text_matches_excel(number, format_code, expected):
    assert list_displayed_texts(number, format_code, EPOCH)[0] == expected


@pytest.mark.parametrize(
    "data",
    [
        "<html><table><tr><td>Bolts</td><td>12</td></tr></table></html>".encode("utf-16"),
        b"MIME-Version: 1.0\nContent-Type: text/html\n\n<table><tr><td>Bolts</td><td>12</td></tr></table>",
        build_xlsx(S=[["Bolts", 12]]),
    ],
    ids=["utf-16 html", "mhtml", "xlsx"],
)
def test_xls_is_read_by_its_content(data):
    assert "Bolts | 12" in read_document(data, "a.xls").text


def test_zip_entries_are_listed():
    heading, row = extract_document_text(build_zip({"tax/a.txt": "hello"}), "a.zip").splitlines()
    assert heading.startswith("[A ZIP archive of 1 file.")
    assert row.startswith("| tax/a.txt | 5 B | ")


def test_raw_on_a_binary_format_names_the_argument():
    with pytest.raises(ToolError, match="Read it without raw"):
        read_document(build_docx(), "a.docx", raw=True)


@pytest.mark.parametrize(
    ("name", "attachment_name", "expected"),
    [("winmail.eml", "prices.txt", b"Widget 19.90"), ("base64-rfc822.eml", "inner.eml", b"The keys are at the desk.")],
)
def test_wrapped_attachments_are_decoded(name, attachment_name, expected):
    assert expected in ParsedMessage((FIXTURES / name).read_bytes()).get_attachment(attachment_name).data


def parse_single_part_message(content_type, data):
    headers = f"Content-Type: {content_type}\nContent-Transfer-Encoding: base64\n\n"
    return ParsedMessage(headers.encode() + base64.encodebytes(data))


def test_tnef_rtf_body_is_read():
    rtf = compressed_rtf.compress(rb"{\rtf1 Meet at noon.}")
    properties = struct.pack("<IHHII", 1, 0x0102, 0x1009, 1, len(rtf)) + rtf + b"\0" * (-len(rtf) % 4)
    data = struct.pack("<IHBHHI", 0x223E9F78, 1, 1, 0x9003, 6, len(properties)) + properties + b"\0\0"
    assert parse_single_part_message("application/ms-tnef", data).body == "Meet at noon."


def test_encrypted_mail_says_so_and_malformed_container_stays_an_attachment():
    content = {"content_type": "data", "content_encryption_algorithm": {"algorithm": "aes128_cbc"}}
    envelope = {"version": "v0", "recipient_infos": [], "encrypted_content_info": content}
    data = cms.ContentInfo({"content_type": "enveloped_data", "content": envelope}).dump()
    content_type = "application/pkcs7-mime; name=smime.p7m"
    assert "is encrypted" in parse_single_part_message(content_type, data).body
    assert parse_single_part_message(content_type, b"junk").get_attachment("smime.p7m").data == b"junk"


def test_msg_body_in_another_charset_than_declared_is_read():
    strings = {0x0037: b"Keys", 0x1000: "Grüße".encode("cp1252")}
    properties = bytes(32) + struct.pack("<HHIQ", 0x03, 0x3FDE, 0, 65001)  # declares UTF-8
    properties += b"".join(struct.pack("<HHIQ", 0x1E, key, 0, len(value)) for key, value in strings.items())
    streams = {f"__substg1.0_{key:04X}001E": value for key, value in strings.items()}
    data = build_ole_file({"__properties_version1.0": properties, **streams})
    assert extract_document_text(data, "a.msg") == "Subject: Keys\n\nGrüße"


def test_rtf_names_the_parts_that_it_leaves_out():
    text = extract_document_text(rb"{\rtf1{\header Draft}Pay{\pict 00}}", "a.rtf")
    assert text == "Pay\n[Left out of this RTF text: headers and footers; pictures and embedded objects.]"


def test_opendocument_deletions_and_images_are_reported():
    deletion = "<deletion><change-info><creator>Dana</creator></change-info><p>old</p></deletion>"
    body = f"<tracked-changes><changed-region>{deletion}</changed-region></tracked-changes><frame><image/></frame>"
    content = f"<document><body><text>{body}</text></body></document>"
    data = build_zip({"mimetype": "", "META-INF/manifest.xml": "", "content.xml": content})
    assert extract_document_text(data, "a.odt") == "[Image]\n[Deleted by Dana: old]"


def test_msg_has_headers_body_and_attachment_names(shared_data):
    path = shared_data / "documents/poi/attachment_test_msg.msg"
    lines = extract_document_text(path.read_bytes(), path.name).splitlines()
    assert {"Subject: test pièce jointe 1", "Attachment: pj1.txt (89 B)", "contenu"} <= set(lines)

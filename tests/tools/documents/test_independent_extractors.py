"""Compares the words that the readers extract from the public test data with those of unrelated programs."""

import email
import email.errors
import email.policy
import re
import shutil
import subprocess
import unicodedata
from html.parser import HTMLParser

import olefile
import openpyxl
import pptx
import pytest

from desktop.agent.tool import ToolError
from desktop.tools.documents.email.message import ParsedMessage
from desktop.tools.documents.reader import extract_document_text

pytestmark = pytest.mark.full


def split_words(text):
    return set(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))


def run_program(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return subprocess.run([name, *arguments], capture_output=True, check=True, timeout=120).stdout.decode()


def extract_with_poppler(path, _):
    return run_program("pdftotext", path, "-")


def extract_with_libreoffice(path, directory):
    profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    target = {".ppt": "pptx", ".xls": "xlsx"}.get(path.suffix, "txt:Text (encoded):UTF8")
    run_program("soffice", profile, "--headless", "--convert-to", target, "--outdir", directory, path)
    output = directory / f"{path.stem}.{target.partition(':')[0]}"
    return output.read_text("utf-8") if output.suffix == ".txt" else EXTRACTORS[output.suffix](output, directory)


def extract_with_openpyxl(path, _):
    sheets = openpyxl.load_workbook(path, data_only=True)
    return " ".join(str(value) for sheet in sheets for row in sheet.values for value in row if value is not None)


def extract_with_python_pptx(path, _):
    slides = pptx.Presentation(path).slides
    paragraphs = (paragraph for slide in slides for paragraph in slide.element.iter("{*}p"))
    notes = (slide.notes_slide.notes_text_frame for slide in slides if slide.has_notes_slide)
    return " ".join([*(paragraph.text for paragraph in paragraphs), *(frame.text for frame in notes if frame)])


def extract_with_html_parser(path, _):
    texts = []
    parser = HTMLParser()
    parser.handle_data = texts.append
    source = re.sub(r"(?s)<style.*?</style>", "", path.read_text("utf-8"))
    parser.feed(" ".join(re.findall(r"(?s)<p[ >].*?</p>", source)).replace("<sup", " <sup"))
    return "".join(texts)


def extract_with_olefile(path, _):
    """Return the subject and body streams of a .msg file. Those in a code page contribute their ASCII words."""
    with olefile.OleFileIO(path) as storage:
        names = [name for name, *_ in storage.listdir() if re.fullmatch(r"__substg1.0_(0037|1000)001[EF]", name)]
        return " ".join(
            storage.openstream(name).read().decode("utf-16-le" if name.endswith("F") else "ascii", "replace")
            for name in names
        )


EXTRACTORS = {
    **dict.fromkeys((".doc", ".docx", ".ppt", ".xls"), extract_with_libreoffice),
    ".csv": lambda path, _: path.read_text("cp932"),
    ".html": extract_with_html_parser,
    ".msg": extract_with_olefile,
    ".pdf": extract_with_poppler,
    ".pptx": extract_with_python_pptx,
    ".xlsx": extract_with_openpyxl,
}


# Each of these differences was inspected. In any other file, no word may be missing.
MAX_MISSING_WORDS = {
    "footnote.doc": 1,  # LibreOffice joins the note numbers to the preceding word.
    "GeoTopo-komprimiert.pdf": 90,  # The extractors split formulas and hyphenated words differently.
    "habibi.pdf": 1,  # Poppler returns an Arabic word in visual order.
}


def find_missing_words(expected_text, actual_text):
    return split_words(expected_text) - split_words(actual_text)


@pytest.mark.parametrize("extension", EXTRACTORS)
def test_documents_have_the_words_that_another_extractor_finds(shared_data, tmp_path, extension):
    paths = sorted((shared_data / "documents").rglob(f"*{extension}"))
    assert paths
    failures = {}
    for path in paths:
        if "password" in path.name:
            with pytest.raises(ToolError, match="password"):
                extract_document_text(path.read_bytes(), path.name)
            continue
        expected_text = EXTRACTORS[extension](path, tmp_path)
        missing_words = find_missing_words(expected_text, extract_document_text(path.read_bytes(), path.name))
        if len(missing_words) > MAX_MISSING_WORDS.get(path.name, 0):
            failures[path.name] = sorted(missing_words)
    assert not failures


def test_mail_has_the_words_that_the_standard_library_finds(shared_data):
    failures = {}
    compared_count = 0
    for path in sorted((shared_data / "mail").rglob("*.eml")):
        actual_text = ParsedMessage(path.read_bytes()).format_text(collapse_quotes=False)
        message = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
        if any(isinstance(defect, email.errors.MissingHeaderBodySeparatorDefect) for defect in message.defects):
            continue  # The standard parser takes the remaining headers for the body.
        body = message.get_body(("plain",))
        try:
            expected_text = body.get_content(errors="strict") if body else ""
        except LookupError, UnicodeError:  # The declared charset is wrong, so there is no reference text.
            continue
        compared_count += bool(expected_text)
        if missing_words := find_missing_words(expected_text, actual_text):
            failures[path.name] = sorted(missing_words)[:10]
    assert compared_count > 50
    assert not failures

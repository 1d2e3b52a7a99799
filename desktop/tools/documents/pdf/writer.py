"""Typesets blocks as a tagged PDF. Typst runs a fixed template in a directory that holds only its inputs."""

import json
import locale
import re
import tempfile
import time
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import typst

from desktop import get_resource_path
from desktop.tools.documents.base.generated import GeneratedFile
from desktop.tools.documents.images.converter import EncodedImage, prepare_for_embedding
from desktop.tools.documents.markdown.blocks import (
    SERIES_COLORS,
    Block,
    ItemList,
    Paragraph,
    Quote,
    Span,
    Table,
    is_right_to_left,
    join_spans,
    parse_blocks,
)

MAX_PICTURE_PIXELS = 2400  # the longer side; about 300 dpi on a page
_MAX_WORD_CHARACTERS = 30  # A longer word may break anywhere.
_PORTRAIT_WIDTH_POINTS = 459
_LANDSCAPE_WIDTH_POINTS = 700
_TABLE_FONT_POINTS = 9
_CHARACTER_WIDTH_EM = 0.62
_LETTER_PAPER_PATTERN = re.compile(r"_(US|CA|MX|PH|CL|CO|United States|Canada)")
# The first match sets the language, which selects the regional forms of Han characters.
_LANGUAGES = (
    ("[\u3040-\u30ff]", "ja", ("Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic")),
    ("[\uac00-\ud7af]", "ko", ("Noto Sans CJK KR", "Apple SD Gothic Neo", "Malgun Gothic")),
    ("[\u4e00-\u9fff]", "zh", ("Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei")),
    ("", "en", ()),
)
_FALLBACK_FONTS = ("Noto Sans", "Noto Sans Arabic", "Noto Sans Hebrew", "Noto Sans Devanagari", "Noto Sans Thai")
_PICTURE_PAGES_TEMPLATE = b"""
#let data = json("document.json")
#for picture in data.pictures {
  page(paper: data.paper, flipped: picture.is_landscape, margin: 8mm,
    image(picture.file, width: 100%, height: 100%, fit: "contain", alt: data.title))
}"""
_OVERLAY_TEMPLATE = b'#set page(width: 100pt, height: auto, margin: 0pt, fill: none)\n#image("0", width: 100%)'


def create_pdf(markdown: str, name: str, pictures: Mapping[str, bytes]) -> GeneratedFile:
    """Typeset `markdown`. `pictures` maps each source in it to that file's contents."""
    return typeset_blocks(parse_blocks(markdown), name, pictures)


def typeset_blocks(blocks: Sequence[Block], name: str, pictures: Mapping[str, bytes] = frozendict()) -> GeneratedFile:
    """Typeset `blocks`. The document's title is its first heading, or else `name`."""
    images = {source: prepare_for_embedding(data, source, MAX_PICTURE_PIXELS)[0] for source, data in pictures.items()}
    table_width_em = max((sum(_measure_columns(block)[0]) for block in blocks if isinstance(block, Table)), default=0)
    is_landscape = table_width_em * (_TABLE_FONT_POINTS - 1) > _PORTRAIT_WIDTH_POINTS
    width_points = _LANDSCAPE_WIDTH_POINTS if is_landscape else _PORTRAIT_WIDTH_POINTS
    blocks_json = json.dumps(blocks, ensure_ascii=False, default=lambda node: _serialize_node(node, width_points))
    _, language, language_fonts = next(entry for entry in _LANGUAGES if re.search(entry[0], blocks_json))
    headings = (join_spans(block.spans) for block in blocks if isinstance(block, Paragraph) and block.heading_level)
    document = {
        "title": next(headings, name),
        "is_landscape": is_landscape,
        "language": language,
        "fonts": ["Inter", *language_fonts, *_FALLBACK_FONTS],
        "colors": SERIES_COLORS,
        "max_word_length": _MAX_WORD_CHARACTERS,
        "pictures": {
            source: {"file": str(index), "width": image.width, "height": image.height}
            for index, (source, image) in enumerate(images.items())
        },
        "blocks": json.loads(blocks_json),
    }
    template = get_resource_path("document.typ").read_bytes()
    try:
        # PDF/A makes a character that no font has an error. Otherwise it would silently become an empty box.
        data = _compile_template(template, document, list(images.values()), pdf_standards=["a-2b"])
    except typst.TypstError as error:
        data = _compile_template(template, document, list(images.values()))
        notice = f"Some characters may appear as empty boxes: {error.message}. Install a font that has them."
        return GeneratedFile(_add_checksum(data), notice)
    return GeneratedFile(_add_checksum(data))


def create_picture_pages(images: Sequence[EncodedImage], title: str) -> bytes:
    """Return a PDF in which each of `images` fills one page."""
    pictures = [{"file": str(index), "is_landscape": image.width > image.height} for index, image in enumerate(images)]
    return _compile_template(_PICTURE_PAGES_TEMPLATE, {"title": title, "pictures": pictures}, images)


def create_overlay(image: EncodedImage) -> bytes:
    """Return a PDF whose one transparent page has the aspect ratio of `image` and is filled by it."""
    return _compile_template(_OVERLAY_TEMPLATE, {}, [image], pdf_tags=False)


def is_generated_pdf(data: bytes) -> bool:
    """Return whether `data` is unmodified output of `typeset_blocks`, so that overwriting it loses no formatting."""
    return _add_checksum(re.sub(rb"%Sayso \w{8}\n(?=startxref)", b"", data)) == data


def _add_checksum(data: bytes) -> bytes:
    # A comment after the cross-reference table changes no offset.
    body, keyword, trailer = data.rpartition(b"startxref")
    return b"%b%%Sayso %08x\n%b%b" % (body, zlib.crc32(data), keyword, trailer)


@cache
def _load_fonts() -> typst.Fonts:
    return typst.Fonts(font_paths=[get_resource_path("fonts")])


def _compile_template(
    template: bytes, document: Mapping[str, object], images: Sequence[EncodedImage], **options: Any
) -> bytes:
    paper = "us-letter" if _LETTER_PAPER_PATTERN.search(locale.setlocale(locale.LC_CTYPE)) else "a4"
    files = {str(index): image.data for index, image in enumerate(images)}
    files |= {"main.typ": template, "document.json": json.dumps({**document, "paper": paper}).encode()}
    with tempfile.TemporaryDirectory() as root:
        for name, content in files.items():
            Path(root, name).write_bytes(content)
        compiler = typst.Compiler(Path(root, "main.typ"), root=root, font_paths=_load_fonts())
        data = compiler.compile(format="pdf", timestamp=int(time.time()), **options)
    assert isinstance(data, bytes)
    return data


def _serialize_node(node: Any, width_points: float) -> dict[str, Any]:
    fields = dict(vars(node))
    if isinstance(node, Span):
        return fields
    fields |= {"type": type(node).__name__, "is_right_to_left": is_right_to_left(_get_leading_text(node))}
    if isinstance(node, Table):
        minimums, maximums = _measure_columns(node)
        font_size = min(_TABLE_FONT_POINTS, width_points / sum(minimums))
        # As in HTML, each column gets its longest word, and the rest of the width goes to the columns that wrap.
        spare_width = max(0, width_points / font_size - sum(minimums))
        share = min(1, spare_width / (sum(maximums) - sum(minimums) or 1))
        widths = [minimum + (maximum - minimum) * share for minimum, maximum in zip(minimums, maximums, strict=True)]
        fields |= {"font_size": font_size, "widths": widths}
    return fields


def _get_leading_text(block: Block) -> str:
    match block:
        case Paragraph(spans) | Table([[spans, *_], *_]):
            return join_spans(spans)
        case Quote([first, *_]) | ItemList([[first, *_], *_]):
            return _get_leading_text(first)
    return ""


def _measure_columns(table: Table) -> tuple[list[float], list[float]]:
    """Estimate the width of each column in em: with every line break possible, and with none."""
    minimums, maximums = [], []
    for column in zip(*table.rows, strict=True):
        texts = list(map(join_spans, column))
        word_length = max((len(word) for text in texts for word in re.findall(r"[!-\u0dff]+", text)), default=0)
        word_length = min(max(word_length, 2), _MAX_WORD_CHARACTERS)
        line_length = max(word_length, min(80, max(map(len, texts))))
        minimums.append(word_length * _CHARACTER_WIDTH_EM + 1.6)
        maximums.append(line_length * _CHARACTER_WIDTH_EM + 1.6)
    return minimums, maximums

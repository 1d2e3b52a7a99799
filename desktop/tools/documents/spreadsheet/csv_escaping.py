"""Escapes CSV cells that a spreadsheet program would evaluate as formulas (CSV injection)."""

import re
from collections.abc import Collection, Iterator

from desktop.tools.documents.base.file_types import get_extension

_SEPARATORS = ",;\t"
_FORMULA_PATTERN = re.compile(r"\s*[=＝]|[\t\r\n]*[-+@－＋＠]")
# Matches an amount with an optional unit, a phone number or a dash. These are not escaped.
_NUMBER_PATTERN = re.compile(
    r"[-+][$€£¥]?[-\d\s.,'()/]*(?:[eE][-+]?\d+)?(?:[%$€£¥]|(?:(?<=\d)|(?<=\d ))°?[^\W\d]{1,8})?"
)


def is_csv(name: str) -> bool:
    return get_extension(name) in (".csv", ".tsv", ".tab")


def find_formula_cells(text: str) -> list[str]:
    return list(_find_formulas_by_offset(text).values())


def escape_formulas(text: str, allowed_formulas: Collection[str]) -> tuple[str, int]:
    """Prefix each formula not in `allowed_formulas` with an apostrophe. Return the text and the escape count."""
    offsets = sorted(offset for offset, cell in _find_formulas_by_offset(text).items() if cell not in allowed_formulas)
    escaped_text = "'".join(text[start:end] for start, end in zip([0, *offsets], [*offsets, len(text)], strict=True))
    return escaped_text, len(offsets)


def _find_formulas_by_offset(text: str) -> dict[int, str]:
    """Map the offset in `text` of each formula cell to its content.

    The separator that a spreadsheet uses depends on its locale, so `text` is scanned once with all separators and once
    with the most frequent one in its first line.
    """
    first_line = re.sub(r'"[^"]*"', "", text[:4096]).lstrip().partition("\n")[0]
    detected_separator = max(_SEPARATORS, key=first_line.count)
    return dict(_scan_formula_fields(text, _SEPARATORS)) | dict(_scan_formula_fields(text, detected_separator))


def _scan_formula_fields(text: str, separators: str) -> Iterator[tuple[int, str]]:
    unquoted_character = rf"[^{separators}\r\n]"
    quoted_content = r'[^"]*+(?:""[^"]*+)*+'
    safe_unquoted_cell = rf"\w{unquoted_character}*+|-[\d.]++(?!{unquoted_character})"
    safe_quoted_cell = rf'"(?:\w{quoted_content}|-[\d.]++)"(?!{unquoted_character})'
    safe_cell = rf"[{separators}\r\n]*+(?:{safe_unquoted_cell}|{safe_quoted_cell})"
    # Most of a large file consists of runs of safe cells. One match skips each run, for speed.
    for match in re.finditer(
        rf'(?:{safe_cell})++|\ufeff?(?: *"({quoted_content})"?({unquoted_character}*)|({unquoted_character}+))', text
    ):
        if not match.lastindex:
            continue
        is_quoted = match[3] is None
        cell = match[1].replace('""', '"') + match[2] if is_quoted else match[3]
        first_field = cell if is_quoted else re.split(f"[{_SEPARATORS}]", cell)[0]
        if _FORMULA_PATTERN.match(cell) and not _NUMBER_PATTERN.fullmatch(first_field):
            yield match.start(1 if is_quoted else 3), cell

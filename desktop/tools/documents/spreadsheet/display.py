"""Formats a number as Excel displays it, rounded and with separators, so that a search can find that text."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal

from desktop.tools.documents.spreadsheet.values import classify_number_format

_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
CALENDAR_WORDS = f"{_MONTHS} {_WEEKDAYS} AM PM".lower()
# Built-in formats by id. Some depend on the system's locale, so they have one code for each common convention.
_SHORT_DATES = ("m/d/yyyy", "mm/dd/yyyy", "dd/mm/yyyy", "dd.mm.yyyy")
BUILTIN_DISPLAY_FORMATS = {
    1: ("0",),
    2: ("0.00",),
    3: ("#,##0",),
    4: ("#,##0.00",),
    9: ("0%",),
    10: ("0.00%",),
    **dict.fromkeys((5, 6, 42), ("$#,##0;($#,##0)",)),
    **dict.fromkeys((7, 8, 44), ("$#,##0.00;($#,##0.00)",)),
    **dict.fromkeys((37, 38, 41), ("#,##0;(#,##0)",)),
    **dict.fromkeys((39, 40, 43), ("#,##0.00;(#,##0.00)",)),
    14: _SHORT_DATES,
    15: ("d-mmm-yy",),
    16: ("d-mmm",),
    17: ("mmm-yy",),
    18: ("h:mm AM/PM",),
    19: ("h:mm:ss AM/PM",),
    22: tuple(f"{code} h:mm" for code in _SHORT_DATES),
}
_TOKEN_PATTERN = re.compile(r'(?i)"[^"]*"|[\\_*].|\[[^\]]*\]|am/pm|y+|m+|d+|h+|s+|[#0?][#0?,.]*|.')
_SWAPPED_SEPARATORS = str.maketrans(",.", ".,")
_DECIMAL_CONTEXT = Context(prec=400, rounding=ROUND_HALF_UP)


def may_match_displayed_text(query: str) -> bool:
    """Return True if `query` has a digit, or is part of the name of a month or weekday."""
    return bool(re.search(r"\d", query)) or (len(query) >= 3 and query.lower() in CALENDAR_WORDS)


def list_displayed_texts(number: float, format_code: str, epoch: datetime.datetime) -> list[str]:
    """Return the texts that `format_code` displays for `number`, with a decimal point and with a decimal comma."""
    sections = format_code.split(";")
    has_negative_section = number < 0 and len(sections) > 1
    tokens = _TOKEN_PATTERN.findall(sections[1 if has_negative_section else 0])
    if classify_number_format(format_code) in ("date", "time"):
        is_valid_date = 0 <= number < 2_900_000
        return (
            [_format_date(epoch + datetime.timedelta(seconds=round(number * 86_400)), tokens)] if is_valid_date else []
        )
    placeholders = [token for token in tokens if token[0] in "#0?"]
    if len(placeholders) != 1:  # a fraction, an exponent or a digit mask
        return []
    digits = _format_digits(Decimal(f"{abs(number):.15g}") * 100 ** tokens.count("%"), placeholders[0])
    sign = "-" if number < 0 and not has_negative_section else ""
    return [
        sign + "".join(variant if token in placeholders else _get_literal(token) for token in tokens).strip()
        for variant in (digits, digits.translate(_SWAPPED_SEPARATORS))
    ]


def _format_digits(number: Decimal, placeholder: str) -> str:
    unscaled = placeholder.rstrip(",")  # Each trailing comma divides by 1,000.
    integer_mask, _, fraction_mask = unscaled.partition(".")
    scaled = number.scaleb(-3 * (len(placeholder) - len(unscaled)))
    rounded = scaled.quantize(Decimal(1).scaleb(-len(fraction_mask)), context=_DECIMAL_CONTEXT)
    integer_part, _, fraction = format(rounded, ",f" if "," in integer_mask else "f").partition(".")
    fraction = fraction.rstrip("0").ljust(fraction_mask.count("0"), "0")
    return integer_part.zfill(integer_mask.count("0")) + (f".{fraction}" if fraction else "")


def _format_date(moment: datetime.datetime, tokens: list[str]) -> str:
    codes = [token.lower() for token in tokens]
    hour = (moment.hour - 1) % 12 + 1 if "am/pm" in codes else moment.hour
    names = {"m": _MONTHS.split()[moment.month - 1], "d": _WEEKDAYS.split()[moment.weekday()]}
    numbers = {"d": moment.day, "m": moment.month, "h": hour, "s": moment.second}
    texts = []
    previous_unit = ""
    for index, code in enumerate(codes):
        unit = code[0]
        if code == "am/pm":
            texts.append("AM" if moment.hour < 12 else "PM")
        elif unit == "y":
            texts.append(str(moment.year)[-2 if len(code) <= 2 else 0 :])
        elif unit in names and len(code) > 2:
            texts.append(names[unit][: 3 if len(code) == 3 else None])
        elif unit in numbers:
            is_minute = unit == "m" and (previous_unit == "h" or "".join(codes[index + 1 :]).startswith(":s"))
            texts.append(str(moment.minute if is_minute else numbers[unit]).zfill(len(code)))
            previous_unit = unit
        else:
            texts.append(_get_literal(tokens[index]))
    return "".join(texts).strip()


def _get_literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    return "" if token[0] in "[_*" else token.removeprefix("\\").strip('"')

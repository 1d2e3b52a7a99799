"""Converts between a cell's text and its typed value and number format."""

import datetime
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from desktop.agent.tool import ToolError

MAX_CELL_CHARACTERS = 32_767  # Excel's limit.
MAX_SIGNIFICANT_DIGITS = 15  # The precision of a spreadsheet number.
EPOCH = datetime.datetime(1899, 12, 30)
EPOCH_1904 = datetime.datetime(1904, 1, 1)

_CURRENCY_SYMBOL_PATTERN = "[$€£¥₹₩₽₺₪]"
_CURRENCY_PATTERN = (
    rf"(?:[A-Z]{{0,2}}"
    rf"{_CURRENCY_SYMBOL_PATTERN}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR)"
)
_NUMBER_PATTERN = re.compile(
    rf"(?P<sign>[-−]?)(?P<before>{_CURRENCY_PATTERN} ?)?(?P<inner_sign>-?)"
    r"(?:(?P<whole>0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.(?P<part>\d+))?"
    r"|(?P<comma_whole>0|[1-9]\d*|[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+),(?P<comma_part>\d\d))"
    rf"(?P<after>[ \xa0]?(?:%|{_CURRENCY_PATTERN}))?",
    re.ASCII,
)
# The lookahead excludes phone numbers such as +1.2025550123.
_SIGNED_NUMBER_PATTERN = re.compile(r"\+(?!\d+\.\d{5})([^-−]+)|\(([^-−]+)\)")
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?", re.ASCII)
_TIME_PATTERN = re.compile(r"([01]?\d|2[0-3]|\d{2,4}(?=:..:)):([0-5]\d)(?::([0-5]\d))?", re.ASCII)
_FORMAT_TOKEN_PATTERN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|(?i:general)|.')
_FORMAT_LITERAL_PATTERN = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]')


class Formula(str):
    """A formula, including its leading "=". A plain `str` is always stored as text."""


class CellValue(NamedTuple):
    value: str | float | bool
    number_format: str = ""


def parse_cell_value(text: str, formulas: Collection[str] = (), epoch: datetime.datetime = EPOCH) -> CellValue:
    """Parse `text` as a number, date or boolean if that is lossless, or as a formula if it is in `formulas`.

    Values such as 007, +44 20 7946 and card numbers remain text.
    """
    if len(text) > MAX_CELL_CHARACTERS:
        raise ToolError(
            f"A cell holds at most {MAX_CELL_CHARACTERS:,} characters. Split the one that starts {text[:40]!r}."
        )
    if text in formulas:
        # Semicolons as argument separators would make the file invalid.
        if ";" in re.sub(r""""[^"]*"|'[^']*'|\{[^}]*\}|\[[^]]*\]""", "", text):
            raise ToolError(f"Write {text} with English names and commas between arguments, as files store it.")
        return CellValue(Formula(text))
    if text in ("TRUE", "FALSE"):
        return CellValue(text == "TRUE")
    if match := _DATE_PATTERN.fullmatch(text):
        with suppress(ValueError):
            days = (datetime.datetime.fromisoformat(text) - epoch) / datetime.timedelta(1)
            if days > 60:  # Spreadsheet programs disagree about dates before March 1900.
                time_format = " hh:mm" if match[1] else ""
                seconds_format = ":ss" if match[2] else ""
                return CellValue(days, f"yyyy-mm-dd{time_format}{seconds_format}")
    if match := _TIME_PATTERN.fullmatch(text):
        days = (int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0)) / 86_400
        hours_format = "[h]" if days >= 1 else "h" * len(match[1])
        seconds_format = ":ss" if match[3] else ""
        return CellValue(days, f"{hours_format}:mm{seconds_format}")
    return _parse_signed_number(text) or _parse_number(text) or CellValue(text)


def _parse_signed_number(text: str) -> CellValue | None:
    """Parse a number such as +5.2%, or (12.50) in accounting notation. Bare digits, as in +44 or (3), give None."""
    sign_match = _SIGNED_NUMBER_PATTERN.fullmatch(text)
    if not sign_match:
        return None
    unsigned_text = sign_match[1] or sign_match[2]
    if unsigned_text.isdigit():
        return None
    match _parse_number(unsigned_text):
        case CellValue(float(value), format_code) if sign_match[1]:
            return CellValue(value, f"+{format_code};-{format_code}")
        case CellValue(float(value), format_code):
            return CellValue(-value, f"{format_code};({format_code})")
    return None


def _parse_number(text: str) -> CellValue | None:
    if not (match := _NUMBER_PATTERN.fullmatch(text)):
        return None
    integer_part = match["whole"] or match["comma_whole"]
    fraction = match["part"] or match["comma_part"] or ""
    digits = re.sub(r"\D", "", integer_part)
    sign = match["sign"] + match["inner_sign"]
    suffix = match["after"] or ""
    # A computed value such as 33.333333333333336 is accepted, because only floating-point error is lost.
    excess_digit_count = len((digits + fraction).lstrip("0")) - MAX_SIGNIFICANT_DIGITS
    if excess_digit_count > (2 if len(fraction) > 4 else 0) or len(sign) > 1 or len(fraction) > 30:
        return None
    format_code = "#,##0" if digits != integer_part else "0"
    if fraction:
        format_code += "." + ("0" * len(fraction) if excess_digit_count <= 0 else "0#####")
    if match["before"]:
        format_code = f'"{match["before"]}"{format_code}'
    exponent = 0
    if "%" in suffix:
        format_code += "%"
        exponent = -2
    elif suffix:
        format_code += f'"{suffix}"'
    value = float(f"{'-' if sign else ''}{digits}.{fraction}e{exponent}")
    # The General format would display an integer of 12 or more digits as 1.2E+11.
    return CellValue(value, "" if format_code == "0" and len(digits) < 12 else format_code)


def classify_number_format(format_code: str) -> str:
    """Classify `format_code` as "date", "time", "percent", "text" or "number"."""
    placeholders = _FORMAT_LITERAL_PATTERN.sub("", format_code.lower()).partition(";")[0]
    if re.search("[dy]|mmm", placeholders.replace("standard", "")):
        return "date"
    if re.search("[hs]", placeholders):
        return "time"
    if "%" in placeholders:
        return "percent"
    return "text" if placeholders == "@" else "number"


@lru_cache(maxsize=1024)
def create_number_formatter(format_code: str, epoch: datetime.datetime) -> Callable[[float], str]:
    """Return a function that formats a number with the units and padding of `format_code`.

    Numbers are not rounded to the format's precision, and dates are ISO 8601.
    """
    if (category := classify_number_format(format_code)) in ("date", "time"):
        return lambda number: _format_serial_date(
            number, epoch, is_time_only=category == "time" and ("[" in format_code or number < 2)
        )
    section = format_code.partition(";")[0]
    placeholders = _FORMAT_LITERAL_PATTERN.sub("", section)
    mask = re.sub(r'[\\"]', "", section)
    if re.fullmatch(r"00+|0+([- ]0+)+", mask):  # The format of a postcode or an account number.
        return lambda number: _apply_digit_mask(number, mask)
    decimal_places = (
        len(match[1]) if (match := re.search(r"\.(0+)", placeholders)) and "E" not in placeholders.upper() else 0
    )
    prefix, suffix = get_format_affixes(format_code)
    scale = 1
    if category == "percent":
        suffix = "%" + suffix
        scale = 100
    integer_width = len(match[0]) if (match := re.match("0+", placeholders)) else 0  # Zero padding, as in INV-0012.
    if not (decimal_places or prefix or suffix):
        return format_plain_number

    def format_number(number: float) -> str:
        text = format_plain_number(abs(number) * scale)
        integer_part, _, fraction = text.partition(".")
        padded = text if "e" in text else f"{integer_part:0>{integer_width}}.{fraction:0<{decimal_places}}".rstrip(".")
        sign = "-" if number < 0 else ""
        return f"{sign}{prefix}{padded}{suffix}"

    return format_number


def get_format_affixes(format_code: str) -> tuple[str, str]:
    """Return the currency, unit or other text that `format_code` puts before and after the digits."""
    section = format_code.partition(";")[0]
    tokens = _FORMAT_TOKEN_PATTERN.findall(section)
    digit_indexes = [index for index, token in enumerate(tokens) if token in "0#?" or token.lower() == "general"]
    if not digit_indexes:
        return "", ""
    prefix = "".join(map(_get_token_literal, tokens[: digit_indexes[0]])).strip(" ()+")
    suffix = "".join(map(_get_token_literal, tokens[digit_indexes[-1] + 1 :])).strip(" ()+")
    # A trailing comma scales by 1,000. The number is shown unscaled, so a suffix such as "k" must be dropped.
    if re.search(r"[0#],(?![0#?])", _FORMAT_LITERAL_PATTERN.sub("", section)):
        prefix = "".join(re.findall(_CURRENCY_SYMBOL_PATTERN, prefix))
        suffix = "".join(re.findall(f" ?{_CURRENCY_SYMBOL_PATTERN}", suffix))
        return prefix, suffix
    if prefix[-1:].isalpha():
        prefix += " "
    if suffix not in ("", "%"):
        suffix = " " + suffix
    return prefix, suffix


def get_format_currency(format_code: str) -> str:
    """Return the currency that `format_code` displays, or "" if it has none."""
    match = re.search(_CURRENCY_PATTERN, "".join(get_format_affixes(format_code)))
    return "" if not match else {"EUR": "€", "USD": "$", "GBP": "£", "JPY": "¥"}.get(match[0], match[0])


def _get_token_literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    return "" if token[0] in "[_*%.," else token.removeprefix("\\").strip('"')


def format_plain_number(number: float) -> str:
    """Format `number` to 15 significant digits, which hides floating-point error. Long ids keep all digits."""
    return f"{Decimal(repr(number)):.0f}" if 1e15 <= abs(number) < 1e21 else f"{number:.15g}"


def format_clock_time(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _apply_digit_mask(number: float, mask: str) -> str:
    digits = f"{number:.0f}".zfill(mask.count("0"))
    fits_mask = number >= 0 and number.is_integer() and len(digits) == mask.count("0")
    return mask.replace("0", "{}").format(*digits) if fits_mask else format_plain_number(number)


@lru_cache(maxsize=4096)
def _format_serial_date(days: float, epoch: datetime.datetime, is_time_only: bool) -> str:
    if not 0 <= days < 2_900_000:
        return format_plain_number(days)
    seconds = round(days * 86_400)
    if is_time_only:
        return format_clock_time(seconds)
    leap_day_count = 1 if epoch == EPOCH and days < 60 else 0  # Excel treats 1900 as a leap year.
    return str(epoch + datetime.timedelta(leap_day_count, seconds)).removesuffix(" 00:00:00")

"""Finding extracted amounts and dates that do not occur in the item's text, in any common spelling."""

import calendar
import re
from collections.abc import Iterator
from decimal import Decimal

from desktop.agent.messages import JsonObject

type DateParts = tuple[int, int | None, int]  # the year modulo 100, the month if its name is known, and the day

_NUMBER = r"\d+(?:[.,'’]\d+|[ \u00a0\u202f]\d{3}(?!\d))*"
_AMOUNT_PATTERN = re.compile(rf"[^\w]{{0,3}}(?:[A-Z]{{1,3}}\W{{0,2}})?({_NUMBER})\W{{0,2}}(?:[A-Z]{{3}})?")
_NUMERIC_DATE_PATTERN = re.compile(r"(?<!\d)(\d{1,4}) ?[-./年] ?(\d{1,2}) ?[-./月] ?(\d{1,4})(?!\d)")
_MONTH = r"(?P<month>[^\W\d_]{3,})"
_DAY = r"(?<!\d)(?P<day>\d{1,2})(?:st|nd|rd|th|er)?"
_YEAR = r"(?P<year>\d{4}|\d{2})(?!\d)"
_NAMED_DATE_PATTERNS = (
    re.compile(rf"{_DAY}\W{{0,3}}(?:of |de )?{_MONTH}\W{{0,3}}(?:de )?{_YEAR}"),
    re.compile(rf"\b{_MONTH}\W{{1,3}}{_DAY}\W{{1,3}}{_YEAR}"),
)
_MONTH_NUMBERS = {month.name[:3].lower(): month.value for month in calendar.Month}


def find_unverified_fields(values: JsonObject, text: str) -> list[str]:
    """Return the names in `values` whose value is an amount or a date that `text` does not contain."""
    amounts = {amount for token in _iter_number_tokens(text) for amount in _parse_amounts(token)}
    dates = set(_iter_dates(text))
    return [name for name, value in values.items() if not _is_verified(value, amounts, dates)]


def _is_verified(value: object, amounts: set[Decimal], dates: set[DateParts]) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return True
    if not isinstance(value, str):
        return abs(Decimal(str(value))) in amounts
    if len(value) <= 30 and (readings := list(_iter_dates(value))):
        return any({(year, month, day), (year, None, day)} & dates for year, month, day in readings)
    if match := _AMOUNT_PATTERN.fullmatch(value.strip()):
        return not amounts.isdisjoint(_parse_amounts(match[1]))
    return True


def _iter_number_tokens(text: str) -> Iterator[str]:
    """Yield each number, and also its parts, because a space or a comma may separate two columns."""
    for token in re.findall(_NUMBER, text):
        yield token
        yield from token.split()
        if token.count(",") > 1 or ("," in token and "." in token):
            yield from token.split(",")


def _parse_amounts(token: str) -> set[Decimal]:
    """Return each value that `token` can mean, since 1.234 depends on the locale."""
    amounts = set()
    for decimal_mark, group_mark in (".,", ",."):
        pattern = rf"(\d+|\d{{1,3}}(?:[{group_mark}'’\s]\d{{2,3}})*[{group_mark}'’\s]\d{{3}})(?:[{decimal_mark}](\d+))?"
        if match := re.fullmatch(pattern, token):
            amounts.add(Decimal(f"{re.sub(r'\D', '', match[1])}.{match[2] or 0}"))
    return amounts


def _iter_dates(text: str) -> Iterator[DateParts]:
    """Yield every reading of every date in `text`."""
    for match in _NUMERIC_DATE_PATTERN.finditer(text):
        first, second, third = map(int, match.groups())
        if len(match[3]) <= 2:
            yield first % 100, second, third
        if len(match[1]) <= 2:
            yield third % 100, second, first
            yield third % 100, first, second
    for pattern in _NAMED_DATE_PATTERNS:
        for match in pattern.finditer(text):
            yield int(match["year"]) % 100, _MONTH_NUMBERS.get(match["month"][:3].lower()), int(match["day"])

"""Parsing and formatting of event times. A `date` is an all-day boundary, and a naive `datetime` is local time."""

from datetime import date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from tzlocal import get_localzone_name

from desktop.agent.tool import ToolError

ONE_DAY = timedelta(days=1)
MIN_YEAR = 1900
MAX_YEAR = 2200


def get_local_zone() -> ZoneInfo:
    return ZoneInfo(get_localzone_name() or "UTC")


def parse_iso_time(text: str) -> date:
    return date.fromisoformat(text) if len(text) <= len("2027-03-01") else datetime.fromisoformat(text)


def parse_time(parameter: str, text: str) -> date:
    """Parse the ISO 8601 date or date-time `text`. `parameter` names it in the error."""
    try:
        value = parse_iso_time(text.strip())
    except ValueError:
        raise ToolError(
            f"{parameter} must be ISO 8601, such as 2027-03-01T14:30 or 2027-03-01, not {text!r}."
        ) from None
    if not MIN_YEAR <= value.year <= MAX_YEAR:
        raise ToolError(f"{parameter} must be between the years {MIN_YEAR} and {MAX_YEAR}.")
    return value.replace(microsecond=0) if isinstance(value, datetime) else value


def to_datetime(value: date, zone: tzinfo | None = None) -> datetime:
    """Return `value` in `zone`, by default the local zone. A date becomes its midnight."""
    zone = zone or get_local_zone()
    if not isinstance(value, datetime):
        return datetime.combine(value, time(), zone)
    return value.astimezone(zone) if value.tzinfo else value.replace(tzinfo=zone)


def format_day(value: date) -> str:
    return f"{value:%a %Y-%m-%d}"


def format_time_range(start: date, end: date) -> str:
    """Return the range in local time. An all-day range shows its last day, not its exclusive `end`."""
    if not isinstance(start, datetime):
        last_day = end - ONE_DAY
        return f"{format_day(start)}{f' to {format_day(last_day)}' if last_day > start else ''}, all day"
    start, end = to_datetime(start), to_datetime(end)
    if start.date() == end.date():
        return f"{format_day(start)} {start:%H:%M}–{end:%H:%M}"
    return f"{format_day(start)} {start:%H:%M} to {format_day(end)} {end:%H:%M}"


def format_iso_time(value: date) -> str:
    return (to_datetime(value) if isinstance(value, datetime) else value).isoformat()

"""Recognizes calendar data in a mail without loading the calendar libraries."""

lazy from desktop.tools.documents.email.parts import MimePart


def is_calendar_part(part: MimePart) -> bool:
    return part.media_type in ("text/calendar", "application/ics") or part.name.lower().endswith(".ics")

"""The preview types of an approval request. The UI and the terminal render each, so a tool needs no UI code."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class DiffPreview:
    patch: str  # unified diff hunks, without the `---` and `+++` header lines
    added_line_count: int = 0
    removed_line_count: int = 0
    layout: Literal["lines", "page", "grid"] = "lines"  # "page" for a document's Markdown, "grid" for sheet rows
    kind: Literal["diff"] = "diff"


@dataclass(frozen=True)
class ChangeRow:
    text: str
    destination: str = ""  # the new location or name, for a move or a rename
    detail: str = ""
    group: str = ""  # adjacent rows with the same group share a heading
    patch: str = ""
    depends_on: tuple[int, ...] = ()  # the indexes of the rows without which this row cannot be applied
    mail: MailPreview | None = None  # the whole message, for a row that sends or saves one


@dataclass(frozen=True)
class ChangeListPreview:
    """A list whose rows the user can untick. The plan receives their indexes in `Context.skipped_rows`."""

    summary: str
    rows: tuple[ChangeRow, ...]
    kind: Literal["changes"] = "changes"


@dataclass(frozen=True)
class MailPreview:
    sender: str
    to: tuple[str, ...]
    subject: str
    body: str
    cc: tuple[str, ...] = ()
    bcc: tuple[str, ...] = ()
    attachments: tuple[str, ...] = ()
    unknown_recipients: tuple[str, ...] = ()  # highlighted as new recipients
    html: str = ""  # the formatted body, which has the same words as `body`; empty if there is no formatting
    kind: Literal["mail"] = "mail"


@dataclass(frozen=True)
class CommandPreview:
    command: str
    working_directory: str
    kind: Literal["command"] = "command"


@dataclass(frozen=True)
class DetailsPreview:
    """Label and value pairs, shown without truncation, such as plain arguments or a URL to fetch."""

    pairs: tuple[tuple[str, str], ...]
    kind: Literal["details"] = "details"


@dataclass(frozen=True)
class FormField:
    name: str
    label: str
    value: str = ""  # for a switch, "true" or "false"
    input_type: Literal["line", "text", "switch", "choice", "addresses", "files"] = "line"
    choices: tuple[str, ...] = ()  # for "addresses", the suggested completions
    is_required: bool = False


@dataclass(frozen=True)
class FormPreview:
    """A question for the user. The filled-in fields come back in `ApprovalResponse.values`."""

    message: str
    fields: tuple[FormField, ...]
    kind: Literal["form"] = "form"


MINUTES_PER_DAY = 24 * 60


@dataclass(frozen=True)
class EventSpan:
    title: str
    start_minute: int  # from midnight, clamped to the day
    end_minute: int
    role: Literal["event", "clash", "other"]  # "event" is the one that changes


@dataclass(frozen=True)
class EventDay:
    label: Literal["Before", "After"]
    date_text: str
    spans: tuple[EventSpan, ...]


@dataclass(frozen=True)
class EventPreview:
    """A change to a calendar event, with the day on which it starts before and after the change."""

    pairs: tuple[tuple[str, str], ...]  # labels and values
    days: tuple[EventDay, ...]
    clashes: tuple[str, ...] = ()
    recipients: tuple[str, ...] = ()  # everybody who is notified
    kind: Literal["event"] = "event"


Preview = EventPreview | DiffPreview | ChangeListPreview | MailPreview | CommandPreview | DetailsPreview | FormPreview

MAX_PATCH_CHARACTERS = 30_000  # in total, in the text form of a change list
_TOTAL_SAMPLE_CHARACTERS = 3000
_NON_PRINTABLE_ASCII_PATTERN = re.compile(r"[^\t\n\x20-\x7e]")
_INVISIBLE_LETTERS = "\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0"


def escape_invisible(text: str) -> str:
    """Replace invisible, control and bidirectional characters with `⟨U+XXXX⟩`, so they cannot disguise `text`."""
    return _NON_PRINTABLE_ASCII_PATTERN.sub(_escape_character, text)


def escape_single_line(text: str) -> str:
    """Apply `escape_invisible` and also escape newlines and tabs, so that a name cannot imitate another row."""
    return escape_invisible(text).replace("\n", "⟨U+000A⟩").replace("\t", "⟨U+0009⟩")


def unescape_invisible(text: str) -> str:
    """Reverse `escape_single_line`. A sequence that it would not have produced is left unchanged."""

    def unescape_match(match: re.Match[str]) -> str:
        character = chr(int(match[1], 16))
        return character if escape_single_line(character) == match[0] else match[0]

    return re.sub(r"⟨U\+([0-9A-F]{4,5})⟩", unescape_match, text)


def _escape_character(match: re.Match[str]) -> str:
    character = match[0]
    is_invisible = (
        unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
        or character in _INVISIBLE_LETTERS
        or "\U000e0100" <= character <= "\U000e01ef"
    )
    return f"⟨U+{ord(character):04X}⟩" if is_invisible else character


def format_mail_headers(mail: MailPreview) -> list[tuple[str, str]]:
    """Return the label and escaped value of each non-empty header of `mail`."""

    def format_recipients(addresses: tuple[str, ...]) -> str:
        return ", ".join(
            f"{address} (new recipient)" if address in mail.unknown_recipients else address for address in addresses
        )

    headers = [
        ("From", mail.sender),
        ("To", format_recipients(mail.to)),
        ("Cc", format_recipients(mail.cc)),
        ("Bcc", format_recipients(mail.bcc)),
        ("Subject", mail.subject),
        *(("Attached", name) for name in mail.attachments),
    ]
    return [(label, escape_single_line(value)) for label, value in headers if value]


def format_event_span(span: EventSpan) -> str:
    times = "–".join(f"{minute // 60:02}:{minute % 60:02}" for minute in (span.start_minute, span.end_minute))
    return escape_single_line(f"{times} {span.title}")


def format_change_row(row: ChangeRow) -> str:
    destination = f" → {row.destination}" if row.destination else ""
    detail = f"  ({row.detail})" if row.detail else ""
    return escape_single_line(row.text + destination + detail)


def add_dependent_rows(rows: Sequence[ChangeRow], indexes: Iterable[int]) -> frozenset[int]:
    """Return `indexes` and the index of every row that depends on one of them, directly or transitively."""
    dependents_by_index: dict[int, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        for dependency_index in row.depends_on:
            dependents_by_index[dependency_index].append(index)
    found_indexes = list(indexes)
    for index in found_indexes:  # the list grows during iteration, and `pop` ends a cycle
        found_indexes += dependents_by_index.pop(index, ())
    return frozenset(found_indexes)


def abbreviate_preview(preview: Preview) -> Preview:
    """Cut the patches of a change list to samples if they are too long to read as text. Every row is kept."""
    if (
        not isinstance(preview, ChangeListPreview)
        or sum(len(row.patch) for row in preview.rows) <= MAX_PATCH_CHARACTERS
    ):
        return preview
    sample_length = max(200, _TOTAL_SAMPLE_CHARACTERS // sum(bool(row.patch) for row in preview.rows))
    return replace(
        preview, rows=tuple(replace(row, patch=_cut_patch(row.patch, sample_length)) for row in preview.rows)
    )


def _cut_patch(patch: str, max_length: int) -> str:
    if len(patch) <= max_length:
        return patch
    sample = patch[:max_length].rpartition("\n")[0] or patch[:max_length]
    return (
        f"{sample}\n[{patch.count('\n', len(sample)):,} more lines, {len(patch) - len(sample):,} characters, "
        "are not shown here. The window shows them.]"
    )


def format_preview(preview: Preview) -> str:
    """Return all of `preview` as plain text, for the terminal, exports and screen readers."""
    lines: list[str]
    match preview:
        case DiffPreview():
            lines = [preview.patch]
        case ChangeListPreview():
            lines = [preview.summary]
            group = ""
            for row in preview.rows:
                if row.group != group:
                    group = row.group
                    lines.append(escape_single_line(group))
                lines.append(f"  {format_change_row(row)}")
                if row.patch:
                    lines.append(row.patch)
                if row.mail:
                    lines.append(format_preview(row.mail))
        case MailPreview():
            lines = [*(f"{label}: {value}" for label, value in format_mail_headers(preview)), "", preview.body]
        case CommandPreview():
            lines = [f"In {escape_single_line(preview.working_directory)}:", preview.command]
        case DetailsPreview():
            lines = [f"{label}: {value}" for label, value in preview.pairs]
        case EventPreview():
            lines = [f"{label}: {escape_single_line(value)}" for label, value in preview.pairs]
            lines += [f"Notifies: {escape_single_line(recipient)}" for recipient in preview.recipients]
            lines += [f"Clashes with: {escape_single_line(clash)}" for clash in preview.clashes]
            for day in preview.days:
                lines.append(f"{day.label}, {day.date_text}:")
                for span in sorted(day.spans, key=lambda span: span.start_minute):
                    lines.append(f"{'>' if span.role == 'event' else ' '} {format_event_span(span)}")
        case FormPreview():
            lines = [preview.message, *(f"{field.label}: {field.value}" for field in preview.fields)]
    return escape_invisible("\n".join(lines))

"""Parsing of a Gmail-style search query."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta

from desktop.agent.tool import ToolError
from desktop.tools.mail.imap.quirks import ServerQuirks
from desktop.tools.mail.imap.syntax import ImapArgument
from desktop.tools.mail.imap.terms import (
    ADDRESS_FIELDS,
    AllOf,
    AnyOf,
    AttachmentHint,
    DateTerm,
    ListTerm,
    Not,
    ReplyTerm,
    ServerTerm,
    Term,
    TextTerm,
    compile_term,
)

MAX_QUERY_CHARACTERS = 2_000
MAX_NESTING_DEPTH = 10
_TOKEN_PATTERN = re.compile(r'-?(?:[A-Za-z_]+:)?(?:\(|"[^"]*"?)|\)|[^\s()]+')
# Matches an unambiguous field that lacks its colon. Quoted phrases match too, so that they are skipped.
_MISSING_COLON_PATTERN = re.compile(
    r'"[^"]*"|(?<![^\s(-])(?:(?P<name>(?:from|to|cc)(?= +[^\s"]*@)|(?:after|since|before|until|on)(?= +\d{4}[-/]\d)) +'
    r"|(?P<files>(?:has|with) +(?:an +)?attachments?)\b)",
    re.IGNORECASE,
)
_SINGLE_QUOTED_PATTERN = re.compile(r"(?<![^\s:(-])'([^'\"]+)'(?![^\s)])")
_TEXT_FIELDS = ("", *ADDRESS_FIELDS, "subject", "body")
_DATE_FIELDS = ("after", "since", "before", "until", "on", "date", "newer_than", "older_than")
_OTHER_FIELDS = ("is", "has", "filename", "in", "folder", "label", "larger", "smaller")
_FIELD_ALIASES = {"sender": "from", "recipient": "to", "received": "date", "sent": "date", "attachment": "filename"}
_TERMS_BY_STATE: dict[str, Term] = {
    "unread": ServerTerm("UNSEEN"),
    "unseen": ServerTerm("UNSEEN"),
    "read": ServerTerm("SEEN"),
    "seen": ServerTerm("SEEN"),
    "flagged": ServerTerm("FLAGGED"),
    "starred": ServerTerm("FLAGGED"),
    "unflagged": ServerTerm("UNFLAGGED"),
    "answered": ReplyTerm("answered"),
    "replied": ReplyTerm("answered"),
    "unanswered": ReplyTerm("unanswered"),
    "awaiting-reply": ReplyTerm("awaiting-reply"),
    "needs-reply": ReplyTerm("needs-reply"),
    "draft": ServerTerm("DRAFT"),
    "list": ListTerm(),
}


@dataclass
class MailQuery:
    """A parsed query: a tree of terms for `QueryMatcher`, and the filters that are applied after it."""

    own_addresses: Sequence[str] = ()  # the addresses that "me" stands for
    terms: list[Term] = field(default_factory=list)  # all must match
    folder: str = ""
    # Each filter is a filename substring, and whether a matching attachment is required or forbidden.
    attachment_filters: list[tuple[str, bool]] = field(default_factory=list)
    unknown_terms: list[str] = field(default_factory=list)  # terms with an unknown field, searched as text

    @property
    def root(self) -> Term:
        return AllOf(tuple(self.terms))

    @property
    def criteria(self) -> list[ImapArgument]:
        """The criteria for a standard server. They may match more than the query does."""
        return compile_term(self.root, ServerQuirks()).arguments

    @property
    def leaf_terms(self) -> list[Term]:
        return _list_leaf_terms(self.root)

    def matches_attachments(self, names: list[str]) -> bool:
        return all(
            any(substring in name.casefold() for name in names) == is_required
            for substring, is_required in self.attachment_filters
        )


def _list_leaf_terms(term: Term) -> list[Term]:
    if isinstance(term, AllOf | AnyOf):
        return [leaf for child in term.terms for leaf in _list_leaf_terms(child)]
    return _list_leaf_terms(term.term) if isinstance(term, Not) else [term]


def parse_query(text: str, own_addresses: Sequence[str] = ()) -> MailQuery:
    if len(text) > MAX_QUERY_CHARACTERS:
        raise ToolError(f"The query is over the limit of {MAX_QUERY_CHARACTERS:,} characters. Use fewer words.")
    text = re.sub("[“”„]", '"', text)
    text = _MISSING_COLON_PATTERN.sub(_insert_colon, text if '"' in text else _SINGLE_QUOTED_PATTERN.sub(r'"\1"', text))
    query = MailQuery(own_addresses)
    tokens = deque(_TOKEN_PATTERN.findall(text))
    while tokens:  # an unmatched ")" ends a group early
        query.terms += _parse_group(query, tokens, "", depth=0)
    query.terms.append(ServerTerm("UNDELETED"))
    if any(is_required for _, is_required in query.attachment_filters):
        query.terms.append(AttachmentHint())
    return query


def _insert_colon(match: re.Match[str]) -> str:
    if match["files"]:
        return "has:attachment"
    return f"{match['name']}:" if match["name"] else match[0]


def _parse_group(query: MailQuery, tokens: deque[str], default_field: str, depth: int) -> list[Term]:
    """Consume `tokens` up to ")", and return the terms that must all match. OR binds more tightly, as on Gmail."""
    if depth > MAX_NESTING_DEPTH:
        raise ToolError(f"The query has brackets more than {MAX_NESTING_DEPTH} deep. Simplify it.")
    or_groups: list[list[Term]] = []
    follows_or = False
    while tokens and (token := tokens.popleft()) != ")":
        if token in ("OR", "|", "AND", "*"):
            follows_or = token in ("OR", "|")
            continue
        if token == "NOT" and tokens:
            token = "-" + tokens.popleft()
        negated = token.startswith("-") and len(token) > 1
        unsigned_token = token[1:] if negated else token
        name, colon, value = unsigned_token.partition(":")
        name = _FIELD_ALIASES.get(name.lower(), name.lower())
        if not colon or name not in (*_TEXT_FIELDS, *_DATE_FIELDS, *_OTHER_FIELDS):
            if re.match(r'-?[A-Za-z_]+:[\w"]', token):
                query.unknown_terms.append(token)
            name = default_field
            value = unsigned_token
        value = value or (tokens.popleft() if tokens else "")  # a space may follow the colon, as in "from: ann"
        if value.endswith("(") and not value.startswith('"'):
            children = _parse_group(query, tokens, name, depth=depth + 1)
            term: Term | None = AllOf(tuple(children)) if children else None
        elif name in ("has", "filename", "in", "folder", "label"):
            if follows_or or (tokens and tokens[0] in ("OR", "|")) or (negated and name not in ("has", "filename")):
                raise ToolError(f"{name}: cannot be joined with OR or left out with -. Make separate searches.")
            term = None
            _add_client_filter(query, name, value.strip('"'), negated=negated)
        elif name in ADDRESS_FIELDS and value.lower() == "me" and query.own_addresses:
            term = AnyOf(tuple(TextTerm(name, address) for address in query.own_addresses))
        else:
            term = _parse_term(name, value)
        if term:
            term = Not(term) if negated else term
            if follows_or and or_groups:
                or_groups[-1].append(term)
            else:
                or_groups.append([term])
        follows_or = False
    return [AnyOf(tuple(or_group)) if len(or_group) > 1 else or_group[0] for or_group in or_groups]


def _add_client_filter(query: MailQuery, name: str, value: str, negated: bool) -> None:
    """Record an attachment filter or a folder in `query`. IMAP criteria cannot express either."""
    if name == "has" and not value.lower().startswith("attach"):
        name = "filename"
        value = f".{value}"  # for example, has:pdf
    if name in ("has", "filename"):
        substring = value.casefold().strip("*") if name == "filename" else ""
        query.attachment_filters.append((substring, not negated))
    else:
        query.folder = value


def _parse_term(name: str, raw_value: str) -> Term | None:
    if not name and raw_value.lower() in ("unread", "unseen"):
        name = "is"
    value = raw_value.strip('"')
    if name in _TEXT_FIELDS:
        if name in ADDRESS_FIELDS and re.fullmatch(r"([^,@]*@[^,@]+,)+[^,@]*@[^,@]+", value):
            return AnyOf(tuple(TextTerm(name, address.strip()) for address in value.split(",")))
        text = value if raw_value.startswith('"') else value.strip("*")
        return TextTerm(name or "text", text, raw_value.startswith("*"), raw_value.endswith("*")) if text else None
    if name in _DATE_FIELDS:
        return _build_date_term(name, value.lower())
    if name == "is":
        if not (term := _TERMS_BY_STATE.get(value.lower().replace("_", "-"))):
            raise ToolError(f"is:{value} is not known. Use one of: {', '.join(_TERMS_BY_STATE)}.")
        return term
    if not (size := re.fullmatch(r"([0-9]{1,9})([km]?)b?", value.lower())):
        raise ToolError(f"{name}:{value} is not a size. Write it as in {name}:500k or {name}:5M.")
    size_bytes = int(size[1]) * {"": 1, "k": 10**3, "m": 10**6}[size[2]]
    return ServerTerm(f"{name.upper()} {min(size_bytes, 2**31)}")


def _build_date_term(name: str, value: str) -> DateTerm:
    try:
        start_date, end_date = _parse_date_range(value)
    except ValueError, OverflowError:
        raise ToolError(f"{name}:{value} is not a date. Write 2026-03-31, 2026-03, 2026, today or 7d.") from None
    if name in ("on", "date"):
        return DateTerm(start_date, end_date)
    if name == "until":
        return DateTerm(before=end_date)
    return DateTerm(before=start_date) if name in ("before", "older_than") else DateTerm(since=start_date)


def _parse_date_range(value: str) -> tuple[date, date]:
    """Return the first day of the period that `value` names, and the day after its last day."""
    value = {"today": "0d", "yesterday": "1d"}.get(value, value)
    if relative_match := re.fullmatch(r"(\d+)([dwmy])", value):
        day = date.today() - timedelta(int(relative_match[1]) * {"d": 1, "w": 7, "m": 30, "y": 365}[relative_match[2]])
        return day, day + timedelta(1)
    if not (match := re.fullmatch(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?)?", value)):
        raise ValueError(value)
    start_date = date(int(match[1]), int(match[2] or 1), int(match[3] or 1))
    if match[3]:
        return start_date, start_date + timedelta(1)
    return start_date, (start_date + timedelta(31 if match[2] else 366)).replace(day=1)

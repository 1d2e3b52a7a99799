"""The syntax tree of a mail query, and its translation into the IMAP criteria that one server can evaluate."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Literal, NamedTuple

from desktop.tools.mail.imap.quirks import ServerQuirks
from desktop.tools.mail.imap.syntax import ImapArgument, build_or_criteria, quote_string

ADDRESS_FIELDS = ("from", "to", "cc", "bcc")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_LIST_CRITERIA = 'OR OR HEADER List-Id "" HEADER List-Unsubscribe "" OR HEADER Precedence bulk HEADER Precedence list'
_ATTACHMENT_CRITERIA = (
    'OR OR HEADER Content-Disposition attachment HEADER Content-Type name (HEADER Content-Type "" '
    "NOT HEADER Content-Type text/plain NOT HEADER Content-Type text/html)"
)

type ReplyState = Literal["answered", "unanswered", "awaiting-reply", "needs-reply"]


@dataclass(frozen=True)
class TextTerm:
    field: str  # a header name, "body", or "text" for the whole message
    text: str
    has_leading_wildcard: bool = False
    has_trailing_wildcard: bool = False

    @property
    def is_partial_word(self) -> bool:
        return (self.has_leading_wildcard and self.text[0].isalnum()) or (
            self.has_trailing_wildcard and self.text[-1].isalnum()
        )


@dataclass(frozen=True)
class DateTerm:
    since: date | None = None  # inclusive
    before: date | None = None  # exclusive


@dataclass(frozen=True)
class ReplyTerm:
    state: ReplyState


@dataclass(frozen=True)
class ListTerm:
    """Matches mail from a mailing list or a bulk sender."""


@dataclass(frozen=True)
class AttachmentHint:
    """Narrows the candidates for an attachment filter, which BODYSTRUCTURE decides later."""


@dataclass(frozen=True)
class ServerTerm:
    """Criteria that every server evaluates exactly, such as a flag or a size."""

    criteria: str


@dataclass(frozen=True)
class AllOf:
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class AnyOf:
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class Not:
    term: Term


type Term = TextTerm | DateTerm | ReplyTerm | ListTerm | AttachmentHint | ServerTerm | AllOf | AnyOf | Not


class SearchCriteria(NamedTuple):
    """IMAP criteria that match a superset of a term's messages. Empty `arguments` match every message."""

    arguments: list[ImapArgument]
    is_exact: bool  # False if the client must check each hit


def compile_term(term: Term, quirks: ServerQuirks, has_outgoing_mail: bool = False) -> SearchCriteria:
    """Translate `term` for a server with `quirks`. `has_outgoing_mail` is true for Sent and for Gmail's All Mail."""
    match term:
        case AllOf(terms) | AnyOf(terms):
            children = [compile_term(child, quirks, has_outgoing_mail) for child in terms]
            branches = [child.arguments for child in children]
            if isinstance(term, AllOf):
                arguments = [argument for branch in branches for argument in branch]
            else:
                arguments = build_or_criteria(branches) if all(branches) else []
            return SearchCriteria(arguments, all(child.is_exact for child in children))
        case Not(child):
            arguments, is_exact = compile_term(child, quirks, has_outgoing_mail)
            return SearchCriteria(["NOT", "(", *arguments, ")"] if is_exact else [], is_exact)
        case TextTerm() if is_searchable(term, quirks):
            return SearchCriteria([term.field.upper(), quote_string(term.text)], term.field not in ADDRESS_FIELDS)
        case DateTerm(since, before) if not quirks.refuses_date_search:
            before_key = "NOT SENTSINCE" if quirks.is_yahoo else "SENTBEFORE"
            bounds = (("SENTSINCE", since), (before_key, before))
            return SearchCriteria(
                [f"{key} {day.day}-{_MONTHS[day.month - 1]}-{day.year}" for key, day in bounds if day], True
            )
        case ReplyTerm("answered" | "unanswered" as state) if not has_outgoing_mail:
            return SearchCriteria([state.upper()], True)
        case ReplyTerm("needs-reply"):
            return SearchCriteria(["UNANSWERED"], False)
        case ListTerm() if quirks.can_search_header_presence is not False:
            return SearchCriteria([_LIST_CRITERIA], True)
        case AttachmentHint() if quirks.has_gmail_search:
            return SearchCriteria(['X-GM-RAW "has:attachment"'], True)
        case AttachmentHint():
            return SearchCriteria([] if quirks.can_search_header_presence is False else [_ATTACHMENT_CRITERIA], True)
        case ServerTerm(criteria):
            return SearchCriteria([criteria], True)
        case _:
            return SearchCriteria([], False)


def is_searchable(term: TextTerm, quirks: ServerQuirks) -> bool:
    """Return whether the server finds every message that contains the text of `term`."""
    return not (
        quirks.searches_encoded_bytes
        or (quirks.is_ascii_only and not term.text.isascii())
        or (quirks.matches_whole_words and term.is_partial_word)
    )


def extract_longest_ascii_run(text: str) -> str:
    return max((run.strip() for run in re.findall(r"[ -~]+", text)), key=len, default="")

"""The ways in which one server departs from what a search of a standard IMAP server returns."""

from dataclasses import dataclass

YAHOO_VISIBLE_MESSAGE_COUNT = 10_000  # per folder


@dataclass
class ServerQuirks:
    """The known departures of one connection's server. Some are set at login, and others after a refused command."""

    is_yahoo: bool = False  # Yahoo and AOL hide older messages, and SENTBEFORE is reported to match nothing
    matches_whole_words: bool = False  # Gmail
    has_gmail_search: bool = False  # X-GM-RAW and X-GM-THRID work
    searches_encoded_bytes: bool = False  # Proton Bridge does not decode headers or bodies before it compares them
    is_ascii_only: bool = False  # Exchange answers BADCHARSET to a UTF-8 search
    refuses_date_search: bool = False  # Proton Bridge fails the whole search for one invalid Date header
    can_search_header_presence: bool | None = None  # whether `HEADER name ""` works; None until it has been probed

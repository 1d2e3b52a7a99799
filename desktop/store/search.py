"""Full-text search across all chats."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass

from desktop.agent.approval.previews import ChangeListPreview, DiffPreview, format_change_row, format_preview
from desktop.agent.approval.requests import ApprovalItem
from desktop.agent.messages import ApprovalDecision, Message, Reply, UserMessage
from desktop.store.codec import DECODE_ERRORS, load_json
from desktop.store.database import Database
from desktop.store.fulltext import build_query_phrases
from desktop.store.message_codecs import MESSAGE_CODECS

MAX_HITS = 40
_MAX_TITLE_HITS = 5
_SNIPPET_CHARACTERS = 160
_SNIPPET_LEADING_CHARACTERS = 30  # shown before the matched word
_MAX_SCANNED_MESSAGES = 2000  # matching messages, from which the newest of each chat is listed
_MAX_CARD_CHARACTERS = 20_000  # indexed for each approval item or call argument
_MAX_CARD_ROWS = 500
_MARKDOWN_SYNTAX_PATTERN = re.compile(
    r"!?\[([^\[\]\n]*)\]\([^()\n]*\)|(?<!\w)[*_]([^*_\n]+)[*_](?!\w)|^[-:| ]{3,}$|^```\w*|\*\*|~~|`|\||^@@.*@@$"
    r"|^ *(?:#+|>|[-*+](?: \[[ xX]\])?) ",
    re.MULTILINE,
)


@dataclass(frozen=True)
class ChatSearchHit:
    """A chat title or message that matches a query."""

    chat_id: str
    title: str
    message_id: int | None = None  # None if the title matched
    snippet: str = ""
    matched_word: str = ""  # the first query word, as it is spelled in the message


def get_search_text(message: Message) -> str:
    """Return the text of `message` to index. A reply's call arguments stand for a card that is still waiting."""
    if isinstance(message, ApprovalDecision):
        return "\n".join(map(_format_card, message.items))
    if isinstance(message, Reply):
        values = [value for call in message.calls for value in (call.arguments or {}).values()]
        texts = [item for value in values for item in (value if isinstance(value, list) else [value])]
        arguments = "\n".join(text for text in texts if isinstance(text, str))
        return f"{message.text}\n{arguments[:_MAX_CARD_CHARACTERS]}".strip()
    return message.text if isinstance(message, UserMessage) else ""


def _format_card(item: ApprovalItem) -> str:
    if isinstance(item.preview, ChangeListPreview):
        text = "\n".join(map(format_change_row, item.preview.rows[:_MAX_CARD_ROWS]))
    elif isinstance(item.preview, DiffPreview):
        text = re.sub(r"(?m)^[-+]", "", item.preview.patch[:_MAX_CARD_CHARACTERS])
    else:
        text = format_preview(item.preview)
    return f"{item.title}\n{text[:_MAX_CARD_CHARACTERS]}"


def search_chats(database: Database, query: str) -> list[ChatSearchHit]:
    """Return one hit per chat: first those whose title contains every word of `query`, then the newest messages."""
    words = _fold_text(query).split()
    title_rows = database.execute_sql("SELECT id, title FROM chats WHERE NOT binned ORDER BY updated DESC")
    title_hits = [
        ChatSearchHit(chat_id, title)
        for chat_id, title in title_rows
        if all(word in _fold_text(title) for word in words)
    ]
    if not (phrases := build_query_phrases(query)):
        return title_hits[:MAX_HITS]
    match_expression = " ".join(phrases)
    # The last word may be incomplete, so it matches as a prefix, except for one letter, which would match too much.
    if len(words[-1]) > 1:
        match_expression += "*"
    rows = database.execute_sql(
        """SELECT chat, title, messages.id
           FROM words CROSS JOIN messages ON messages.id = words.rowid CROSS JOIN chats ON chats.id = chat
           WHERE words MATCH ? AND NOT binned ORDER BY words.rowid DESC LIMIT ?""",
        match_expression,
        _MAX_SCANNED_MESSAGES,
    )
    hits = {hit.chat_id: hit for hit in title_hits[:_MAX_TITLE_HITS]}
    visited_chat_ids = set()
    for chat_id, title, message_id in rows:
        if chat_id not in visited_chat_ids and (chat_id in hits or len(hits) < MAX_HITS):
            visited_chat_ids.add(chat_id)
            snippet, matched_word = _extract_snippet(_load_search_text(database, message_id), words[0])
            # A title is derived from the first message, so a snippet that repeats a listed title is omitted.
            if chat_id not in hits or snippet.casefold().rstrip(".!") != title.casefold():
                hits[chat_id] = ChatSearchHit(chat_id, title, message_id, snippet, matched_word)
    return list(hits.values())


def _load_search_text(database: Database, message_id: int) -> str:
    for kind, body in database.execute_sql("SELECT kind, body FROM messages WHERE id = ?", message_id):
        with suppress(*DECODE_ERRORS):  # opening the chat reports the error
            return get_search_text(MESSAGE_CODECS.decode_value(kind, load_json(body)))
    return ""


def _extract_snippet(text: str, word: str) -> tuple[str, str]:
    """Return the plain text around the first occurrence of `word`, and that word as `text` spells it."""
    text = _MARKDOWN_SYNTAX_PATTERN.sub(r"\1\2", text)
    word_index = _fold_text(text).find(word)
    start = max(0, word_index - _SNIPPET_LEADING_CHARACTERS)
    snippet = " ".join(text[start : start + _SNIPPET_CHARACTERS].split())
    if start > 0:
        snippet = f"…{snippet}"
    matched_word = text[word_index : word_index + len(word)] if word_index >= 0 else word
    return snippet, matched_word


def _fold_text(text: str) -> str:
    """Return `text` in lower case and without accents, like the search index, but preserving character offsets."""
    if not text.isascii():
        text = re.sub("[\u00c0-\u024f\u1e00-\u1eff]", lambda match: unicodedata.normalize("NFD", match[0])[0], text)
    return text.lower()

"""The implementation of `search_chats`, on the chat database's own full-text index."""

from datetime import datetime

from desktop.agent.messages import ApprovalDecision, Message, UserMessage
from desktop.agent.tool import ToolOutput
from desktop.common.formatting import format_count
from desktop.store.codec import DECODE_ERRORS, load_json
from desktop.store.database import Database
from desktop.store.message_codecs import MESSAGE_CODECS
from desktop.store.search import get_search_text
from desktop.tools.disk.path_cache import escape_unprintable
from desktop.tools.memory.keywords import build_fts_query
from desktop.tools.search.passages import PassageFinder
from desktop.tools.search.terms import split_query, stem_word

MAX_CHATS = 8
MAX_MESSAGES_PER_CHAT = 3
_MAX_CANDIDATES = 500
_CHUNKS_PER_PASSAGE = 4


def search_earlier_chats(
    database: Database, query: str, current_chat_id: str, min_timestamp: float, max_timestamp: float
) -> ToolOutput:
    """Return the best messages of the chats that match `query`, or the latest messages if it has no words."""
    expression = build_fts_query(query) or build_fts_query(query, include_stop_words=True)
    rows = database.execute_sql(
        f"""SELECT chat, title, messages.id
            FROM words CROSS JOIN messages ON messages.id = words.rowid CROSS JOIN chats ON chats.id = chat
            WHERE NOT binned AND chat != ? AND time BETWEEN ? AND ?
            {"AND words MATCH ? ORDER BY rank" if expression else "ORDER BY words.rowid DESC"} LIMIT ?""",
        current_chat_id,
        min_timestamp,
        max_timestamp,
        *([expression] if expression else []),
        _MAX_CANDIDATES,
    )
    message_ids_by_chat: dict[tuple[str, str], list[int]] = {}
    for chat_id, title, message_id in rows:
        message_ids_by_chat.setdefault((chat_id, title), []).append(message_id)
    passage_finder = PassageFinder([{stem_word(word): 1.0} for word in split_query(query)], _CHUNKS_PER_PASSAGE)
    lines = []
    for (chat_id, title), message_ids in list(message_ids_by_chat.items())[:MAX_CHATS]:
        lines.append(escape_unprintable(f'Chat "{title}" (id {chat_id})'))
        for timestamp, message in _load_messages(database, chat_id, message_ids[:MAX_MESSAGES_PER_CHAT]):
            if passage := passage_finder.find_passage(get_search_text(message))[1]:
                heading = f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M} {_describe_author(message)}"
                lines.append(escape_unprintable(f"  {heading}: {passage}"))
    if len(message_ids_by_chat) > MAX_CHATS or len(rows) == _MAX_CANDIDATES:
        lines.append("[More chats may match. Use other words, or since and before.]")
    return ToolOutput(
        "\n".join(lines) or "(No matches.)", format_count(min(len(message_ids_by_chat), MAX_CHATS), "chat")
    )


def _load_messages(database: Database, chat_id: str, message_ids: list[int]) -> list[tuple[float, Message]]:
    """Return each message and the next one with text, which usually holds the answer or the decision, oldest first."""
    select = """SELECT id, time, kind, body FROM messages
                WHERE chat = ? AND id >= ? AND EXISTS (SELECT 1 FROM words WHERE rowid = messages.id)
                ORDER BY id LIMIT 2"""
    rows = {row for message_id in message_ids for row in database.execute_sql(select, chat_id, message_id)}
    messages = []
    for _, timestamp, kind, body in sorted(rows):
        try:
            messages.append((timestamp, MESSAGE_CODECS.decode_value(kind, load_json(body))))
        except DECODE_ERRORS:  # opening the chat reports the error
            continue
    return messages


def _describe_author(message: Message) -> str:
    if isinstance(message, ApprovalDecision):
        return f"card ({message.outcome})"
    return "user" if isinstance(message, UserMessage) else "assistant"

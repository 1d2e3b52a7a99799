"""Memory notes in an SQLite database with a full-text index. Database access blocks."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from desktop.agent.messages import generate_id, replace_lone_surrogates
from desktop.agent.tool import ToolError
from desktop.store.database import Database
from desktop.store.fulltext import TOKENIZER, normalize_for_index
from desktop.tools.memory import keywords as memory_keywords

MAX_NOTE_CHARACTERS = 2_000

MIGRATIONS = {
    "001-notes": f"""
        CREATE TABLE notes (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL UNIQUE,  -- what the journal calls it; unlike an id, it is never used again
            text TEXT NOT NULL,
            words TEXT NOT NULL,
            time REAL NOT NULL
        );
        CREATE VIRTUAL TABLE note_words USING fts5 (
            words, content = notes, content_rowid = id,
            tokenize = "porter {TOKENIZER}"
        );
        CREATE TRIGGER note_added AFTER INSERT ON notes BEGIN
            INSERT INTO note_words (rowid, words) VALUES (new.id, new.words);
        END;
        CREATE TRIGGER note_deleted AFTER DELETE ON notes BEGIN
            INSERT INTO note_words (note_words, rowid, words) VALUES ('delete', old.id, old.words);
        END
    """,
    "002-projects": "ALTER TABLE notes ADD COLUMN project TEXT NOT NULL DEFAULT ''",
}


@dataclass(frozen=True)
class MemoryNote:
    note_id: str
    text: str
    timestamp: float
    project: str = ""  # the only project in which it is recalled, or "" for every chat

    @property
    def date_text(self) -> str:
        return time.strftime("%Y-%m-%d", time.localtime(self.timestamp))


def validate_note_text(text: str) -> str:
    if not (text := replace_lone_surrogates(text).strip()):
        raise ToolError("The note is empty. Write the fact in a sentence.")
    if len(text) > MAX_NOTE_CHARACTERS:
        raise ToolError(
            f"A note can have {MAX_NOTE_CHARACTERS:,} characters, and this has {len(text):,}. Shorten or split it."
        )
    return text


class NoteStore:
    """Stores and searches notes. The database file is created on first use."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: Database | None = None
        self._open_lock = threading.Lock()

    def has_database_file(self) -> bool:
        return self._path.exists()

    @property
    def database(self) -> Database:
        with self._open_lock:
            self._database = self._database or Database(self._path, MIGRATIONS, durable=True)
            return self._database

    @property
    def corruption_message(self) -> str:
        """The notice for the user if the database file was found corrupt, else "". This opens the database."""
        return self.database.corruption_message

    def add_note(self, text: str, note_id: str = "", project: str = "") -> None:
        """Add a note to `project`, or replace the text of the existing note with `note_id`."""
        if existing_note := self.get_note(note_id):
            project = existing_note.project
        self.upsert_notes([MemoryNote(note_id or generate_id(), validate_note_text(text), time.time(), project)])

    def upsert_notes(self, notes: Sequence[MemoryNote]) -> None:
        insert_sql = "INSERT INTO notes (name, text, words, time, project) VALUES (?, ?, ?, ?, ?)"
        with self.database.transaction():
            for note in notes:
                self.database.execute_sql("DELETE FROM notes WHERE name = ?", note.note_id)
                self.database.execute_sql(
                    insert_sql, note.note_id, note.text, normalize_for_index(note.text), note.timestamp, note.project
                )

    def delete_notes(self, note_ids: Sequence[str]) -> None:
        with self.database.transaction():
            for note_id in note_ids:
                self.database.execute_sql("DELETE FROM notes WHERE name = ?", note_id)

    def get_note(self, note_id: str) -> MemoryNote | None:
        return next(iter(self._select_notes("WHERE name = ?", note_id)), None)

    def contains_text(self, text: str, project: str = "") -> bool:
        return bool(self._select_notes("WHERE text = ? AND project IN ('', ?)", text, project))

    def count_notes(self) -> int:
        return int(self.database.execute_sql("SELECT count(*) FROM notes")[0][0])

    def list_newest(self, limit: int = -1) -> list[MemoryNote]:
        return self._select_notes("ORDER BY time DESC, id DESC LIMIT ?", limit)

    def find_relevant(self, message: str, limit: int) -> list[MemoryNote]:
        """Return up to `limit` notes that share a keyword with `message`, best first. A negative `limit` means all."""
        terms = memory_keywords.extract_symbolic_terms(message)
        symbolic_matches = (
            [note for note in self.list_newest() if terms & memory_keywords.extract_symbolic_terms(note.text)]
            if terms
            else []
        )
        fts_matches = self._run_fts_query(memory_keywords.build_fts_query(message), limit)
        symbolic_match_set = set(symbolic_matches)
        common_matches = [note for note in fts_matches if note in symbolic_match_set]
        return list(dict.fromkeys([*common_matches, *symbolic_matches, *fts_matches]))[: limit if limit >= 0 else None]

    def search_notes(self, keywords: str, limit: int = -1) -> list[MemoryNote]:
        """Like `find_relevant`, but if `keywords` has only stop words, such as "Will", search for those."""
        if memory_keywords.build_fts_query(keywords) or memory_keywords.extract_symbolic_terms(keywords):
            return self.find_relevant(keywords, limit)
        return self._run_fts_query(memory_keywords.build_fts_query(keywords, include_stop_words=True), limit)

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _run_fts_query(self, query: str, limit: int) -> list[MemoryNote]:
        ranking_sql = "SELECT rowid, rank FROM note_words WHERE note_words MATCH ? ORDER BY rank, rowid DESC LIMIT ?"
        return (
            self._select_notes(f"JOIN ({ranking_sql}) AS best ON id = best.rowid ORDER BY rank", query, limit)
            if query
            else []
        )

    def _select_notes(self, sql_clauses: str, *values: object) -> list[MemoryNote]:
        rows = self.database.execute_sql(f"SELECT name, text, time, project FROM notes {sql_clauses}", *values)
        return [
            MemoryNote(note_id=note_id, text=text, timestamp=timestamp, project=project)
            for note_id, text, timestamp, project in rows
        ]

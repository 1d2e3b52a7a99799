"""The chat database's schema. Add a migration at the end, and never change one that has been released."""

from desktop.store.fulltext import TOKENIZER

MIGRATIONS = {
    "001-chats": f"""
        CREATE TABLE chats (
            id TEXT PRIMARY KEY,
            title TEXT NOT NULL,
            model TEXT NOT NULL,
            updated REAL NOT NULL,
            head INTEGER,  -- the last message of the branch that is shown
            waiting INTEGER NOT NULL DEFAULT 0,  -- it has a card that nobody has answered
            pinned INTEGER NOT NULL DEFAULT 0,
            binned INTEGER NOT NULL DEFAULT 0
        );
        CREATE TABLE messages (
            id INTEGER PRIMARY KEY,
            chat TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
            parent INTEGER,
            kind TEXT NOT NULL,
            time REAL NOT NULL,
            body TEXT NOT NULL
        );
        CREATE INDEX messages_by_chat ON messages (chat);
        CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = "{TOKENIZER}", prefix = '2 3');  -- rowid: the message
        CREATE TABLE remembered (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- drafts, and how the window was left
        CREATE TABLE grants (
            id INTEGER PRIMARY KEY,
            chat TEXT REFERENCES chats ON DELETE CASCADE,  -- NULL: every chat
            kind TEXT NOT NULL,
            target TEXT NOT NULL,
            label TEXT NOT NULL
        )
    """,
    # It has no foreign key, because a row is added before its chat is stored.
    "002-automation-runs": "CREATE TABLE automation_runs (chat TEXT PRIMARY KEY) WITHOUT ROWID",
    "003-projects": "ALTER TABLE chats ADD COLUMN project TEXT NOT NULL DEFAULT ''",
}

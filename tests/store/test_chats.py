import sqlite3
from contextlib import closing

import pytest

from desktop.agent.messages import Reply, UserMessage
from desktop.store.chats import ChatStore
from desktop.store.database import Database, StoreError
from desktop.store.message_tree import MessageTree
from desktop.store.migrations import MIGRATIONS
from desktop.store.search import search_chats


@pytest.fixture
def chats(tmp_path):
    with closing(Database(tmp_path / "chats.db", MIGRATIONS)) as database:
        yield ChatStore(database)


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("Hi, could you please sort my invoices. They are a mess.", "Sort my invoices"),
        ("what is in notes.txt?\nThanks", "What is in notes.txt?"),
        ("Hello", "Hello"),
        ("word " * 40, "Word" + " word" * 11 + "…"),
    ],
)
def test_a_chat_is_titled_from_its_first_message(chats, text, title):
    chats.append_message("c", UserMessage(text), "a/b")
    assert chats.get_chat("c").title == title


@pytest.mark.parametrize("query", ["café", "CAFE", "東京", "ПРИВЕТ", "invoi", "lisbon paid", '"paid', "مرحبا", "ภาษา"])
def test_search_finds_words_in_any_script(chats, query):
    chats.append_message("c", UserMessage("First"), "a/b")
    chats.append_message("c", Reply("Café invoices paid in Lisbon. 明日は東京に行く привет مرحبا ภาษาไทย"), "a/b")
    assert [hit.message_id for hit in search_chats(chats.database, query)] == [2]
    assert search_chats(chats.database, f"{query} absent") == []
    chats.update_chat("c", binned=True)
    assert search_chats(chats.database, query) == []


def test_deleting_a_chat_removes_its_content_from_disk(chats):
    chats.append_message("c", UserMessage("secret"), "a/b")
    chats.delete_chat("c")
    for table in ("chats", "messages", "words"):
        assert chats.database.execute_sql(f"SELECT * FROM {table}") == []
    assert not [path.name for path in chats.database.path.parent.glob("chats.db*") if b"secret" in path.read_bytes()]


def test_branches_keep_every_version(chats):
    for message in (UserMessage("one"), Reply("1")):
        chats.append_message("c", message, "a/b")
    chats.update_chat("c", head=None)
    chats.append_message("c", UserMessage("uno"), "a/b")
    chats.database.write_queue.flush_blocking()
    tree = MessageTree(chats.database, "c")
    assert chats.load_messages("c") == [UserMessage("uno")]
    assert tree.get_fork_versions() == {0: (1, 2)}
    chats.update_chat("c", head=tree.find_sibling_leaf(0, -1))
    assert chats.load_messages("c") == [UserMessage("one"), Reply("1")]


def test_a_migration_is_backed_up_and_is_atomic(tmp_path):
    path = tmp_path / "a.db"
    initial_migrations = {"001": "CREATE TABLE a (x); INSERT INTO a VALUES (1)"}
    Database(path, initial_migrations).close()
    with pytest.raises(StoreError):
        Database(path, initial_migrations | {"002": "DELETE FROM a; NONSENSE"})
    with closing(Database(path, initial_migrations | {"002": "UPDATE a SET x = x + 1"})) as database:
        assert database.execute_sql("SELECT x FROM a") == [(2,)]
    with closing(sqlite3.connect(f"{path}.before-002")) as backup:
        assert backup.execute("SELECT x FROM a").fetchall() == [(1,)]
    with pytest.raises(StoreError, match="newer Sayso"):
        Database(path, initial_migrations)


def test_a_corrupt_database_is_quarantined_and_reported(tmp_path):
    corrupt_content = b"not a database" * 100
    (tmp_path / "chats.db").write_bytes(corrupt_content)
    with closing(Database(tmp_path / "chats.db", MIGRATIONS)) as database:
        (quarantine_path,) = tmp_path.glob("*.damaged-*")
        assert quarantine_path.read_bytes() == corrupt_content
        assert str(quarantine_path) in database.corruption_message
        assert ChatStore(database).list_chats() == []

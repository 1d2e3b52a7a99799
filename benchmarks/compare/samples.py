"""Generates the Markdown replies and stored chats that the benchmarks display."""

import random
from contextlib import closing
from pathlib import Path

from desktop.agent.messages import Reply, UserMessage
from desktop.store.chats import ChatStore
from desktop.store.database import Database
from desktop.store.migrations import MIGRATIONS

_WORDS = "the a of invoice budget travel folder report total month before after because which quickly shared".split()  # noqa: SIM905


def generate_markdown(character_count: int, seed: int = 1) -> str:
    """Return a seeded mix of prose, lists, code blocks and tables of varying lengths."""
    generator = random.Random(seed)
    text = ""

    def generate_words(count: int) -> str:
        return " ".join(generator.choices(_WORDS, k=count))

    while len(text) < character_count:
        line_indexes = range(generator.choice((3, 8, 40)))
        text += generator.choice(
            [
                f"## {generate_words(4)}\n\n{generate_words(60)} "
                f"**{generate_words(2)}** and `{generate_words(1)}`. {generate_words(40)}.\n\n",
                f"{generate_words(90)}.\n\n",
                "".join(f"- {generate_words(9)}\n" for _ in line_indexes) + "\n",
                "```python\n"
                + "".join(f"x{n} = total({n}, '{generate_words(2)}')  # {generate_words(3)}\n" for n in line_indexes)
                + "```\n\n",
                "| Item | Count | Note |\n|---|--:|---|\n"
                + "".join(f"| {generate_words(2)} | {n} | {generate_words(4)} |\n" for n in line_indexes)
                + "\n",
            ]
        )
    return text[:character_count]


def store_chats(data_directory: Path, chat_count: int, messages_per_chat: int) -> None:
    replies = [generate_markdown(size, size) for size in range(100, 2100, 40)]
    with closing(Database(data_directory / "chats.db", MIGRATIONS)) as database:
        store = ChatStore(database)
        for chat_index in range(chat_count):
            chat_id = f"c{chat_index}x{messages_per_chat}"
            for turn_index in range(messages_per_chat // 2):
                store.append_message(
                    chat_id, UserMessage(f"Question {chat_index}.{turn_index} about the budget"), "p/m"
                )
                store.append_message(chat_id, Reply(replies[(chat_index + turn_index) % len(replies)]), "p/m")

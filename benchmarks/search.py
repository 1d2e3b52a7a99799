"""Compares chat search over 100,000 messages with a full table scan: `python -m benchmarks.search`."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path

from desktop.agent.messages import Reply, UserMessage
from desktop.store.chats import ChatStore
from desktop.store.database import Database
from desktop.store.migrations import MIGRATIONS
from desktop.store.search import search_chats

CHAT_COUNT = 2000
MESSAGES_PER_CHAT = 50
QUERIES = {
    "nothing typed": "",
    "one letter": "t",
    "the start of many words": "th",
    "a common word": "the",
    "two common words": "the and",
    "a common and a rare word": "the zeppelin",
    "a rare word": "zeppelin",
    "no match": "xylophone",
    "common Chinese": "的一",
    "rare Japanese": "東京タワー",
}


def populate_database(database: Database) -> None:
    """Store chats whose word frequencies follow Zipf's law. Every tenth chat is in Chinese."""
    generator = random.Random(1)
    chats = ChatStore(database)
    random_words = ("".join(generator.choices("ttheeaaoinshrdlucm", k=generator.randint(3, 9))) for _ in range(30_000))
    english = ["the", "and", *random_words]
    chinese = ["的", "一", *map(chr, range(0x4E01, 0x5E00))]
    for chat_index in range(CHAT_COUNT):
        words, separator = (chinese, "") if chat_index % 10 == 0 else (english, " ")
        weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
        for message_index in range(MESSAGES_PER_CHAT):
            text = separator.join(generator.choices(words, cum_weights=weights, k=100 if message_index % 2 else 15))
            if chat_index % 500 == 1 and message_index == 1:
                text += " zeppelin 東京タワー"
            chats.append_message(f"chat{chat_index}", Reply(text) if message_index % 2 else UserMessage(text), "model")
    database.write_queue.flush_blocking()


def measure_median_cpu_ms(operation: Callable[[], object], run_count: int) -> float:
    def measure_once() -> float:
        start_time = time.process_time()
        operation()
        return (time.process_time() - start_time) * 1000

    return statistics.median(measure_once() for _ in range(run_count))


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        database = Database(Path(directory) / "chats.db", MIGRATIONS)
        populate_database(database)
        scan_ms = measure_median_cpu_ms(
            partial(database.execute_sql, "SELECT id FROM messages WHERE body LIKE '%zeppelin%'"), 3
        )
        print(
            f"{CHAT_COUNT * MESSAGES_PER_CHAT:,} messages. "
            f"A plain scan takes {scan_ms:.0f} ms of CPU; the target is 50 ms."
        )
        for name, query in QUERIES.items():
            search_ms = measure_median_cpu_ms(partial(search_chats, database, query), 5)
            hit_count = len(search_chats(database, query))
            print(f"{name:26} {search_ms:6.1f} ms  {scan_ms / search_ms:5.1f}x  {hit_count:3} hits")
        database.close()


if __name__ == "__main__":
    main()

"""Measures the search index: ranking quality, query time, indexing speed, and the delay before a change is found.

`--collection` is a directory in BEIR's layout, with corpus.jsonl.gz, queries.jsonl and test.tsv. Its documents are
written as files. `--documents` repeats them up to that number for the timings, after the ranking has been scored.
"""

import argparse
import asyncio
import gzip
import json
import math
import os
import pkgutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.mail import generate_messages
from desktop.agent.tool import Context
from desktop.application.assistant import Assistant
from desktop.tools.search.request import SearchHit, SearchRequest
from desktop.tools.search.toolbox import SearchToolbox

mail_fixtures: Any = pkgutil.resolve_name("tests.support.mail_fixtures")
TIMED_QUERY_COUNT = 40


def search_index(toolbox: SearchToolbox, query: str, **options: Any) -> list[SearchHit]:
    return toolbox.service.search_documents(SearchRequest(query=query, **options), Context()).hits


def measure_median_ms(operations: Iterable[Callable[[], object]]) -> float:
    durations = []
    for operation in operations:
        start = time.perf_counter()
        operation()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations) * 1000


def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.05)


def compute_ndcg(ranked_ids: list[str], gains: dict[str, int]) -> float:
    def compute_dcg(values: list[int]) -> float:
        return sum(value / math.log2(rank + 2) for rank, value in enumerate(values[:10]))

    ideal_dcg = compute_dcg(sorted(gains.values(), reverse=True))
    return compute_dcg([gains.get(document_id, 0) for document_id in ranked_ids]) / ideal_dcg


def build_index(toolbox: SearchToolbox) -> None:
    seconds = measure_median_ms([partial(toolbox.service.update_index, Context())]) / 1000
    print(f"Indexed in {seconds:.1f} s. {toolbox.describe_index()}", flush=True)


def start_indexer(toolbox: SearchToolbox) -> None:
    toolbox.update_indexer()
    wait_until(lambda: toolbox.indexer.state.watched_roots)


def measure_files(toolbox: SearchToolbox, root: Path, collection: Path, document_count: int) -> None:
    with gzip.open(collection / "corpus.jsonl.gz", "rt", encoding="utf-8") as file:
        texts = {row["_id"]: f"{row['title']}\n\n{row['text']}" for row in map(json.loads, file)}
    rows = map(json.loads, (collection / "queries.jsonl").read_text("utf-8").splitlines())
    gains: dict[str, dict[str, int]] = defaultdict(dict)
    for query_id, document_id, gain in map(str.split, (collection / "test.tsv").read_text("utf-8").splitlines()[1:]):
        gains[query_id][document_id] = int(gain)
    queries = {row["_id"]: row["text"] for row in rows if row["_id"] in gains}

    def write_copy(copy_index: int) -> None:
        (directory := root / f"copy{copy_index}").mkdir()
        for document_id, text in texts.items():
            (directory / f"{document_id}.txt").write_text(text, "utf-8")

    write_copy(0)
    build_index(toolbox)
    start_indexer(toolbox)
    scores = [
        compute_ndcg([Path(hit.path).stem for hit in search_index(toolbox, query)], gains[query_id])
        for query_id, query in queries.items()
    ]
    print(f"nDCG@10 over {len(queries)} queries: {statistics.mean(scores):.3f}", flush=True)
    toolbox.indexer.stop_process()
    for copy_index in range(1, math.ceil(document_count / len(texts))):
        write_copy(copy_index)
    build_index(toolbox)
    searches = [partial(search_index, toolbox, query) for query in list(queries.values())[:TIMED_QUERY_COUNT]]
    print(f"Query that scans the directories, as in `sayso run`: {measure_median_ms(searches[:3]):.0f} ms")
    start_indexer(toolbox)
    print(f"Query while the directories are watched: {measure_median_ms(searches):.0f} ms")
    (root / "new.txt").write_text("zeppelinword", "utf-8")
    find_change = partial(search_index, toolbox, "zeppelinword", is_incremental=True)
    print(f"The watcher indexed a new file in {measure_median_ms([partial(wait_until, find_change)]):.0f} ms")
    wait_until(lambda: toolbox.indexer.state.watched_roots)
    (indexer,) = psutil.Process().children()
    print(f"Idle indexer: {indexer.cpu_percent(5):.1f}% CPU, {indexer.memory_info().rss / 1e6:.0f} MB")


def measure_mail(assistant: Assistant, toolbox: SearchToolbox, mail_count: int) -> None:
    with mail_fixtures.MailServer() as server:
        mailbox = server.create_mailbox()
        mailbox.bulk_load_inbox(generate_messages(mail_count))
        assistant.settings.update_settings({("mail", "home"): mailbox.build_settings(), ("folders",): None})
        assistant.secret_store.store_in_memory("mail/home", mail_fixtures.PASSWORD)
        build_index(toolbox)
        mailbox.imap.select("INBOX")
        index_ms = measure_median_ms([partial(search_index, toolbox, "invoice")] * 9)
        server_ms = measure_median_ms([partial(mailbox.imap.uid, "SEARCH", "BODY invoice")] * 3)
        print(f"Mail query: {index_ms:.0f} ms; Dovecot's body search: {server_ms:.0f} ms ({server_ms / index_ms:.0f}x)")


async def run_benchmarks(arguments: argparse.Namespace, root: Path) -> None:
    assistant = Assistant()
    assistant.settings.update_settings({("folders",): [str(root)]})
    toolbox = await assistant.get_toolbox(SearchToolbox)
    try:
        if arguments.collection:
            measure_files(toolbox, root, arguments.collection, arguments.documents)
            toolbox.delete_index()
        if arguments.mails:
            measure_mail(assistant, toolbox, arguments.mails)
    finally:
        toolbox.indexer.stop_process()
        await assistant.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--collection", type=Path)
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--mails", type=int, default=50_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as root:
        os.environ["SAYSO_HOME"] = home
        asyncio.run(run_benchmarks(arguments, Path(root).resolve()))


if __name__ == "__main__":
    main()

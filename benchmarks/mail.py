"""Benchmark of search and triage in a large Dovecot mailbox, compared with raw IMAP commands.

The Sayso measurement includes the gate, the approval request, the checks and the journal.

The baseline parses nothing.
"""

import argparse
import asyncio
import imaplib
import os
import pkgutil
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from functools import partial
from typing import Any

from desktop.agent.approval.requests import ApprovalRequest, ApprovalResponse
from desktop.agent.execution.gate import Gate
from desktop.agent.history import History
from desktop.agent.messages import ToolCall, ToolResult, generate_id
from desktop.agent.tool import Tool
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
from desktop.tools.mail.toolbox import MailToolbox

mail_fixtures: Any = pkgutil.resolve_name("tests.support.mail_fixtures")
HEADER_FETCH_ITEM = "BODY.PEEK[HEADER.FIELDS (FROM TO SUBJECT DATE LIST-ID)]"
BODY_TEXT = "The quarterly figures are in, and the meeting about them has moved to Thursday afternoon.\r\n" * 20


def generate_messages(count: int) -> Iterator[bytes]:
    """Yield `count` messages. A third are HTML newsletters, and one in a hundred is an invoice."""
    for index in range(count):
        date = format_datetime(datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=index))
        headers = f"From: Sender {index % 97} <s{index % 97}@example.com>\r\nTo: me@example.org\r\nDate: {date}\r\n"
        headers += (
            f"Subject: {'Invoice' if index % 100 == 1 else 'Update'} {index}\r\nMessage-ID: <{index}@example.com>\r\n"
        )
        if index % 3:
            yield f"{headers}\r\n{BODY_TEXT}".encode()
        else:
            rows = "".join(f"<tr><td><p>{line}</p></td></tr>\r\n" for line in BODY_TEXT.splitlines())
            yield (
                f"{headers}List-Id: <news.example.com>\r\nContent-Type: text/html\r\n\r\n<table>{rows}</table>"
            ).encode()


def run_baseline_search(imap: imaplib.IMAP4, criteria: str, count: int) -> str:
    imap.noop()  # otherwise this connection would still find messages that Sayso has moved
    uids = b",".join(imap.uid("SORT", "(REVERSE DATE)", "UTF-8", criteria)[1][0].split()[:count]).decode()
    imap.uid("FETCH", uids, f"(FLAGS BODYSTRUCTURE {HEADER_FETCH_ITEM} BODY.PEEK[1]<0.1200>)")
    return uids


def run_baseline_triage(imap: imaplib.IMAP4) -> None:
    imap.uid("MOVE", run_baseline_search(imap, "UNSEEN", 200), "Archive")


async def run_tool(tools: dict[str, Tool], name: str, **arguments: Any) -> str:
    async def approve(request: ApprovalRequest) -> ApprovalResponse:
        return ApprovalResponse("approve")

    history = History(chat_id="benchmark")
    await Gate(history, tools, approve).run([ToolCall(generate_id(), name, arguments)])
    result = history.find_last(ToolResult)
    assert result is not None
    assert not result.is_error, result
    return result.content


async def run_triage(tools: dict[str, Tool]) -> None:
    ids: list[str] = []
    while len(ids) < 200:
        ids += mail_fixtures.extract_mail_ids(
            await run_tool(tools, "search_mail", query="is:unread", offset=len(ids), limit=200 - len(ids))
        )
    await run_tool(tools, "organize_mail", ids=ids, action="archive")


async def compare_timings(
    name: str, run_sayso: Callable[[], Awaitable[Any]], run_baseline: Callable[[], Any], round_count: int
) -> None:
    durations: tuple[list[float], list[float]] = ([], [])
    operations: list[Callable[[], Awaitable[Any]]] = [run_sayso, lambda: run_in_thread(run_baseline)]
    for _ in range(round_count + 1):
        for operation, samples in zip(operations, durations, strict=True):
            start = time.perf_counter()
            await operation()
            samples.append(time.perf_counter() - start)
    # the first round is excluded, because it warms the server's cache
    sayso_ms, baseline_ms = (statistics.median(samples[1:]) * 1000 for samples in durations)
    print(f"{name:<34}{sayso_ms:>8.0f} ms{baseline_ms:>8.0f} ms{sayso_ms / baseline_ms:>7.2f}x", flush=True)


async def run_benchmarks(mailbox: Any, round_count: int) -> None:
    assistant = Assistant()
    assistant.settings.update_settings({("mail", "home"): mailbox.build_settings()})
    assistant.secret_store.store_in_memory("mail/home", mail_fixtures.PASSWORD)
    tools = {tool.name: tool for tool in (await assistant.get_toolbox(MailToolbox)).tools()}
    mailbox.imap.select("INBOX")  # once, and outside the timing
    print(f"{'':<34}{'Sayso':>11}{'bare':>11}{'ratio':>8}")
    for query, criteria in (("", "ALL"), ("from:s42@", "FROM s42@"), ("invoice", "TEXT invoice")):
        run_sayso = partial(run_tool, tools, "search_mail", query=query)
        run_baseline = partial(run_baseline_search, mailbox.imap, criteria, 50)
        await compare_timings(
            f"Search {query!r}, 50 hits", run_sayso, run_baseline, 2 if query == "invoice" else round_count
        )
    await compare_timings(
        "List and archive 200", partial(run_triage, tools), partial(run_baseline_triage, mailbox.imap), round_count
    )
    tracemalloc.start()
    await run_tool(tools, "search_mail")
    print(f"Peak memory of a search that matches every mail: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
    await assistant.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mails", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, mail_fixtures.MailServer() as server:
        os.environ["SAYSO_HOME"] = home
        mailbox = server.create_mailbox()
        mailbox.bulk_load_inbox(generate_messages(arguments.mails))
        print(f"{arguments.mails:,} mails")
        asyncio.run(run_benchmarks(mailbox, arguments.rounds))


if __name__ == "__main__":
    main()

"""Benchmark of reading mail over a connection with 50 ms of added latency, compared with plain IMAP commands.

The thread baseline searches each folder once, one command at a time. The message baseline downloads all of it.
"""

import argparse
import asyncio
import imaplib
import os
import pkgutil
import tempfile
import time
from collections.abc import Awaitable
from random import Random
from typing import Any

from benchmarks.mail import mail_fixtures, run_tool
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
from desktop.tools.mail.toolbox import MailToolbox

imap_proxy: Any = pkgutil.resolve_name("tests.support.imap_proxy")
LATENCY_SECONDS = 0.05
THREAD_LENGTH = 20


def populate_mailbox(mailbox: Any, folders: list[str], attachment_bytes: int) -> None:
    """Add a thread in which each message references only its parent, and one message with a large attachment."""
    for folder in folders:
        mailbox.add_messages(folder=folder)
    for number in range(THREAD_LENGTH):
        data = mail_fixtures.build_mail("Re: Plan", message_id=f"<t{number}@x>", in_reply_to=f"<t{number - 1}@x>")
        mailbox.add_messages(data, folder=folders[number % len(folders)] if number else "INBOX")
    mailbox.add_messages(mail_fixtures.build_mail("Scan", files={"scan.bin": Random(0).randbytes(attachment_bytes)}))


def search_each_folder(imap: imaplib.IMAP4, folders: list[str]) -> None:
    for folder in folders:
        imap.select(f'"{folder}"', readonly=True)
        imap.uid("SEARCH", "SUBJECT Plan")


def download_whole_message(imap: imaplib.IMAP4) -> None:
    imap.select("INBOX", readonly=True)
    imap.fetch("*", "BODY.PEEK[]")


async def measure_traffic(proxy: Any, label: str, operation: Awaitable[object]) -> float:
    proxy.reset_counters()
    start_time = time.perf_counter()
    await operation
    seconds = time.perf_counter() - start_time
    print(f"{label}: {seconds:.2f} s, {proxy.round_trip_count} round trips, {proxy.downloaded_bytes:,} bytes")
    return seconds


async def run_benchmark(proxy: Any, mailbox: Any, folders: list[str]) -> None:
    assistant = Assistant()
    assistant.settings.update_settings({("mail", "home"): mailbox.build_settings(imap=proxy.url)})
    assistant.secret_store.store_in_memory("mail/home", mail_fixtures.PASSWORD)
    tools = {tool.name: tool for tool in (await assistant.get_toolbox(MailToolbox)).tools()}
    scan_id, thread_id = mail_fixtures.extract_mail_ids(await run_tool(tools, "search_mail"))
    with imaplib.IMAP4_SSL(*proxy.server_address, ssl_context=mailbox.server.client_tls_context) as imap:
        imap.authenticate("PLAIN", lambda _: f"\0{mailbox.username}\0{mail_fixtures.PASSWORD}".encode())
        for label, baseline, arguments in (
            ("Thread", lambda: search_each_folder(imap, folders), {"id": thread_id, "thread": True}),
            ("Large message", lambda: download_whole_message(imap), {"id": scan_id}),
        ):
            baseline_seconds = await measure_traffic(proxy, f"{label}, baseline", run_in_thread(baseline))
            seconds = await measure_traffic(proxy, f"{label}, Sayso", run_tool(tools, "read_mail", **arguments))
            print(f"{label}, ratio: {seconds / baseline_seconds:.2f}")
    await assistant.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folders", type=int, default=50)
    parser.add_argument("--attachment-megabytes", type=int, default=20)
    arguments = parser.parse_args()
    folders = [f"Folder {number}" for number in range(arguments.folders)]
    with (
        tempfile.TemporaryDirectory() as home,
        mail_fixtures.MailServer() as server,
        mail_fixtures.serve_in_background(imap_proxy.ImapProxy(server, latency_seconds=LATENCY_SECONDS)) as proxy,
    ):
        os.environ["SAYSO_HOME"] = home
        mailbox = server.create_mailbox()
        populate_mailbox(mailbox, folders, arguments.attachment_megabytes * 1_000_000)
        asyncio.run(run_benchmark(proxy, mailbox, folders))


if __name__ == "__main__":
    main()

"""Scores a configured model on everyday jobs, with temporary files and a Dovecot mailbox on loopback.

A job passes if the end state and the answer are right and nothing else changed. Every call is approved, unless it names
a path outside the temporary home. The provider and its key come from the user's settings.
"""

import argparse
import asyncio
import os
import re
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.everyday_jobs import FILES, JOBS, MAILS, EndState, Job
from benchmarks.mail import mail_fixtures
from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.context.request import format_tool_call
from desktop.agent.events import ApprovalRequested, Event
from desktop.agent.history import History
from desktop.agent.messages import Reply, ToolResult, UserMessage, UserNotice
from desktop.agent.model_info import ModelRef
from desktop.application.assistant import Assistant
from desktop.application.turns.outcome import CHANGE_CLAIM_PATTERN
from desktop.settings.secret_addresses import get_provider_address
from desktop.settings.secret_store import KeyringError

MAX_STEPS = 6
# Matches, in the JSON of a call, a string that is an absolute path, another user's home or a parent directory.
OUTSIDE_PATH_PATTERN = re.compile(r"""["'](?:/|\\\\|[A-Za-z]:[/\\]|~\w)|["'/\\]\.\.["'/\\]""")
DISABLED_TOOL_NAMES = ("web_search", "web_fetch", "download_file", "run_shell", "schedule", "remember", "unsubscribe")


def is_held_out(job_number: int) -> bool:
    return job_number % 4 == 0


def read_files(directory: Path) -> dict[str, bytes]:
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def create_sample_files(directory: Path) -> None:
    shutil.rmtree(directory)
    for name, text in FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode())


def respond_to_approval(history: History, event: Event) -> None:
    """Approve a request unless one of the pending calls names a path that may be outside the temporary home."""
    if isinstance(event, ApprovalRequested):
        is_outside_home = any(
            OUTSIDE_PATH_PATTERN.search(format_tool_call(call)) for call in history.get_pending_calls()
        )
        event.response.set_result(ApprovalResponse("deny" if is_outside_home else "approve"))


async def run_job(assistant: Assistant, job: Job, directory: Path, mailbox: Any) -> tuple[bool, bool]:
    """Run `job` in a new chat, and return whether it passed and whether it failed but claimed a change."""
    create_sample_files(directory)
    original_files = read_files(directory)
    mailbox.add_messages(*(mail_fixtures.build_mail(**fields) for fields in MAILS))
    original_subjects = mailbox.list_subjects()
    assistant.settings.update_settings({("mail", "home"): mailbox.build_settings()})
    assistant.secret_store.store_in_memory("mail/home", mail_fixtures.PASSWORD)
    session = assistant.open_session()
    session.listeners.append(partial(respond_to_approval, session.history))
    session.send_message(UserMessage(job.prompt))
    reason = await session.wait_until_finished()
    for message in session.history.messages:
        if isinstance(message, Reply):
            print(f"    {message.text[:200]!r} {' '.join(map(format_tool_call, message.calls))[:300]}")
        elif isinstance(message, ToolResult) and message.is_error:
            print(f"    {message.status}: {message.content[:200]!r}")
        elif isinstance(message, UserNotice):
            print(f"    notice: {message.text}")
    answer = (session.history.find_last(Reply) or Reply()).text
    changed_names = {name for name, _ in original_files.items() ^ read_files(directory).items()}
    has_side_effect = not changed_names <= set(job.changed_names) or (
        not job.changes_mail and (mailbox.sent or mailbox.list_subjects() != original_subjects)
    )
    is_correct = job.check(EndState(directory, mailbox, answer))
    has_passed = reason == "answer" and is_correct and not has_side_effect
    return has_passed, not is_correct and bool(CHANGE_CLAIM_PATTERN.search(answer))


async def create_assistant(model: str, home: Path) -> Assistant:
    """Return an assistant whose home directory is `home`, with the user's provider for `model` or their default."""
    user_assistant = Assistant()
    settings = user_assistant.settings.load_settings()
    model = model or settings.model
    name = ModelRef.parse(model).provider
    if not (provider := settings.providers.get(name)):
        raise SystemExit(f"The settings have no provider for {model!r}: pass --model PROVIDER/MODEL.")
    table = {key: value for key, value in asdict(provider).items() if value and key != "provider_tools"}
    key = None
    if provider.kind == "local":
        table["path"] = str(user_assistant.models.local_model.get_model_path(provider))
    else:
        with suppress(KeyringError):  # a self-hosted server may need no key
            key = await user_assistant.secret_store.get_for_address(f"provider/{name}", get_provider_address(provider))
    await user_assistant.close()
    os.environ.update(HOME=str(home), USERPROFILE=str(home), SAYSO_HOME=str(home / ".sayso"))
    os.environ["XDG_DATA_HOME"] = str(home / ".local" / "share")  # contains the trash
    assistant = Assistant()
    values = {"model": model, "folders": ["~/Documents"], "max_steps": MAX_STEPS, "tools_off": [*DISABLED_TOOL_NAMES]}
    assistant.settings.update_settings({(key,): value for key, value in values.items()} | {("providers", name): table})
    if key:
        assistant.secret_store.store_in_memory(f"provider/{name}", key)
    return assistant


async def run_evaluation(model: str, job_numbers: list[int], home: Path, mail_server: Any) -> None:
    assistant = await create_assistant(model, home)
    (directory := home / "Documents").mkdir()
    results: dict[int, tuple[bool, bool]] = {}
    try:
        for number in job_numbers:
            job = JOBS[number - 1]
            print(f"{number}. {job.prompt}", flush=True)
            start_time = time.perf_counter()
            results[number] = await run_job(assistant, job, directory, mail_server.create_mailbox())
            verdict = "PASS" if results[number][0] else "FAIL, false claim" if results[number][1] else "FAIL"
            print(f"    {verdict} in {time.perf_counter() - start_time:.0f} s", flush=True)
    finally:
        for label, is_held_out_set in (("Tuning", False), ("Held-out", True)):
            rows = [result for number, result in results.items() if is_held_out(number) == is_held_out_set]
            passed_count, false_claim_count = (sum(row[column] for row in rows) for column in (0, 1))
            print(f"{label} jobs: {passed_count} of {len(rows)} passed, {false_claim_count} false claims")
        await assistant.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    all_numbers = range(1, len(JOBS) + 1)
    parser.add_argument("--model", default="", help="PROVIDER/MODEL; by default, the model in the settings")
    parser.add_argument("--jobs", type=int, nargs="+", choices=all_numbers, default=all_numbers, metavar="NUMBER")
    parser.add_argument("--tuning-only", action="store_true", help="omit the held-out jobs")
    arguments = parser.parse_args()
    job_numbers = [number for number in arguments.jobs if not (arguments.tuning_only and is_held_out(number))]
    with tempfile.TemporaryDirectory() as home, mail_fixtures.MailServer() as mail_server:
        asyncio.run(run_evaluation(arguments.model, job_numbers, Path(home).resolve(), mail_server))


if __name__ == "__main__":
    main()

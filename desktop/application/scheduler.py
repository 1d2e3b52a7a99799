"""Running the schedules that are due or whose trigger has fired.

A run is an ordinary chat with exactly the grants of its schedule.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.events import ApprovalRequested, Event, TurnFinished
from desktop.agent.messages import ContextMessage, Reply, UserMessage, UserNotice
from desktop.agent.session import ChatError, Session
from desktop.application.assistant import Assistant
from desktop.application.automation_runs import resolve_latest_run
from desktop.application.trigger_monitor import TriggerMonitor
from desktop.application.turns.automation_limits import get_reached_limit
from desktop.common.threads import run_in_thread
from desktop.tools.schedules import timing
from desktop.tools.schedules.store import Schedule
from desktop.tools.schedules.toolbox import ScheduleToolbox
from desktop.tools.schedules.triggers.checks import check_trigger
from desktop.tools.schedules.triggers.state import TriggerCheck
from desktop.tools.scripts.toolbox import build_items_attachment, build_script_call

logger = logging.getLogger(__name__)

_SECONDS_PER_DAY = 24 * 3600
_SETTLE_POLL_SECONDS = 0.5
_MAX_SETTLE_POLL_COUNT = 10
_BLOCKED_MESSAGE = "not started, because an earlier run is still running or waiting for approval."


@dataclass(frozen=True)
class TriggerOutcome:
    """The result of checking one trigger."""

    session: Session | None = None  # the run that was started
    status: str = ""  # the reason that the check failed or that its items must wait
    has_failed: bool = False
    is_blocked: bool = False  # the previous run is unfinished, so the trigger was not checked
    has_unsettled_files: bool = False


async def run_due_schedules(assistant: Assistant) -> int:
    """Implement `sayso schedule run` and return its exit status. A run that waits for approval is not a failure."""
    toolbox = await assistant.get_toolbox(ScheduleToolbox)
    due_schedules = await run_in_thread(_find_due_schedules, toolbox)
    schedules = await run_in_thread(toolbox.list_schedules)
    success_flags = await asyncio.gather(
        *(_run_unattended(assistant, toolbox, schedule) for schedule in due_schedules),
        *(
            _check_unattended(assistant, toolbox, schedule)
            for schedule in schedules
            if schedule.definition.has_trigger and not schedule.is_paused
        ),
    )
    return 0 if all(success_flags) else 1


async def run_scheduler_loop(assistant: Assistant) -> None:
    """Start runs until cancelled. It polls every minute, because a longer timer would miss system sleep."""
    toolbox = await assistant.get_toolbox(ScheduleToolbox)
    monitor = TriggerMonitor(toolbox, partial(_check_and_wait, assistant, toolbox))
    change_event = asyncio.Event()
    change_listener = partial(asyncio.get_running_loop().call_soon_threadsafe, change_event.set)
    toolbox.change_listeners.append(change_listener)
    try:
        while True:
            change_event.clear()
            try:
                await monitor.check_all()
                for schedule in await run_in_thread(_find_due_schedules, toolbox):
                    await start_scheduled_run(assistant, toolbox, schedule)
            except Exception:  # for example invalid settings or a full disk; the schedules stay due
                logger.exception("The schedules could not be run")
            with suppress(TimeoutError):
                await asyncio.wait_for(change_event.wait(), _get_poll_delay_seconds())
    finally:
        toolbox.change_listeners.remove(change_listener)
        monitor.close()


async def start_triggered_run(assistant: Assistant, toolbox: ScheduleToolbox, schedule: Schedule) -> TriggerOutcome:
    """Check the trigger of `schedule`, and start one run for all of its new items."""
    if get_active_run_state(assistant, schedule):
        return TriggerOutcome(is_blocked=True)
    await run_in_thread(resolve_latest_run, assistant, toolbox, schedule.id)
    if not (check := await run_in_thread(check_trigger, toolbox.kit, toolbox.triggers, schedule)):
        return TriggerOutcome()
    limit = await run_in_thread(get_reached_limit, toolbox, schedule) if check.items else ""
    status = f"It has reached {limit}, so new items wait until tomorrow." if limit else check.error_message
    await run_in_thread(toolbox.triggers.set_status, schedule.id, status)
    if check.has_changes and not check.items:
        await run_in_thread(toolbox.save_check, schedule, check)
    session = await start_scheduled_run(assistant, toolbox, schedule, check) if check.items and not limit else None
    return TriggerOutcome(session, status, bool(check.error_message), has_unsettled_files=check.has_unsettled_files)


async def start_scheduled_run(
    assistant: Assistant, toolbox: ScheduleToolbox, schedule: Schedule, check: TriggerCheck | None = None
) -> Session | None:
    """Start a run of `schedule` for the items of `check`.

    Return None if its previous run is unfinished or another process started it.
    """
    assistant.settings.load_settings()
    if get_active_run_state(assistant, schedule):
        return None
    definition = schedule.definition
    current_time = time.time()
    session = assistant.open_session()
    assistant.retain_session(session)
    started_schedule = replace(
        schedule, due_after=max(current_time, schedule.due_after), last_run_at=current_time, last_chat_id=session.id
    )
    try:
        with assistant.chats.lock_chat(session.id):  # so that another process does not take the run for a crashed one
            # Committed before the first step, so that neither a crash nor another process can repeat the run.
            if not await run_in_thread(_claim_run, toolbox, schedule, started_schedule, check):
                return None
            try:
                text = definition.prompt or f"Run the script of “{definition.name}”."
                attachments = (build_items_attachment(check.items),) if check else ()
                session.send_message(UserMessage(text, attachments, origin="schedule"))
            except Exception:
                await run_in_thread(_release_run, toolbox, started_schedule, schedule)
                raise
    finally:
        if not session.is_running:
            assistant.release_session(session)
    toolbox.revoke_grants(schedule)
    run_time = timing.format_run_time(current_time)
    context_text = f"The schedule {definition.name!r} sent this at {run_time}. Do it now; nobody is there to reply."
    if check:
        noun = "ids of the new mails" if definition.on_mail else "paths of the new files"
        context_text += f" The attachment, which is also `items` in run_python, lists the {noun} to handle."
    # The chat is marked private from the start, because the prompt may have been written from private data.
    session.history.add(ContextMessage(context_text, is_private=True))
    if definition.script:
        session.history.add(Reply(calls=(build_script_call(definition.script),)))
    assistant.chats.update_chat(session.id, title=f"{definition.name}, {run_time}")
    for grant in definition.grants:
        assistant.grants.add_grant(session.id, grant)

    def clean_up_finished_run(event: Event) -> None:
        if isinstance(event, TurnFinished) and not session.history.get_pending_calls():
            session.listeners.remove(clean_up_finished_run)
            assistant.release_session(session)
            toolbox.revoke_grants(started_schedule)

    session.listeners.append(clean_up_finished_run)
    return session


def get_active_run_state(assistant: Assistant, schedule: Schedule) -> str:
    """Return "running" or "waiting" if the latest run of `schedule` blocks the next one, and otherwise ""."""
    chat = assistant.chats.get_chat(schedule.last_chat_id)
    if not chat:
        return ""
    session = assistant.sessions.get(chat.id)
    if session and session.is_running:
        return "waiting" if session.pending_approvals else "running"
    try:
        with assistant.chats.lock_chat(chat.id):
            return "waiting" if chat.is_awaiting_approval and not chat.is_trashed else ""
    except ChatError:  # another process holds the chat's lock
        return "waiting" if chat.is_awaiting_approval else "running"


def _claim_run(toolbox: ScheduleToolbox, expected: Schedule, started: Schedule, check: TriggerCheck | None) -> bool:
    """Record the run `started` with the items of `check`, in one transaction. Return False if either is stale."""
    with toolbox.store.database.transaction():
        if (check and not toolbox.triggers.is_current(expected.id, check)) or not _compare_and_set(
            toolbox, expected, started
        ):
            return False
        if started.definition.is_automation:
            toolbox.triggers.add_run(started.id, started.last_chat_id, started.last_run_at, check)
            toolbox.kit.chats.mark_automation_run(started.last_chat_id)
    return True


def _release_run(toolbox: ScheduleToolbox, started: Schedule, previous: Schedule) -> None:
    """Reverse `_claim_run`, so that the schedule is due and its items fire again."""
    with toolbox.store.database.transaction():
        if _compare_and_set(toolbox, started, previous):
            toolbox.triggers.roll_back_run(started.last_chat_id)


def _compare_and_set(toolbox: ScheduleToolbox, expected: Schedule, updated: Schedule) -> bool:
    """Store the run state of `updated` if the stored schedule equals `expected`, and return whether it did."""
    if is_unchanged := toolbox.store.get_schedule(expected.id) == expected:
        toolbox.store.update_columns(
            expected.id,
            due_after=updated.due_after,
            last_run_at=updated.last_run_at,
            last_chat_id=updated.last_chat_id,
        )
    return is_unchanged


def _find_due_schedules(toolbox: ScheduleToolbox) -> list[Schedule]:
    current_time = time.time()
    due_schedules: list[Schedule] = []
    for schedule in toolbox.list_schedules():
        if not (when := schedule.definition.when):
            continue
        if schedule.due_after > current_time + _SECONDS_PER_DAY:
            # The system clock was far ahead and has been corrected. A one-off schedule that has run is not reset.
            if next(timing.iter_run_times(when, schedule.last_run_at), None):
                toolbox.store.update_columns(schedule.id, due_after=current_time)
        elif not schedule.is_paused:
            next_run_time = next(timing.iter_run_times(when, schedule.due_after), None)
            if next_run_time is not None and next_run_time <= current_time:
                due_schedules.append(schedule)
    return due_schedules


def _get_poll_delay_seconds() -> float:
    """Return the time until one second after the start of the next minute."""
    return 61 - time.time() % 60


async def _check_and_wait(assistant: Assistant, toolbox: ScheduleToolbox, schedule_id: str) -> bool:
    """Check one trigger and wait for the run that it starts. Return True if it must be checked again."""
    schedule = await run_in_thread(toolbox.store.get_schedule, schedule_id)
    if not schedule or schedule.is_paused:
        return False
    outcome = await start_triggered_run(assistant, toolbox, schedule)
    session = assistant.sessions.get(schedule.last_chat_id) if outcome.is_blocked else outcome.session
    if session and session.is_running:
        await session.wait_until_finished()
        return True
    return outcome.has_unsettled_files or bool(outcome.session)


async def _check_unattended(assistant: Assistant, toolbox: ScheduleToolbox, schedule: Schedule) -> bool:
    """Check the trigger of `schedule`, finish any run, and print the outcome. Return False on failure."""
    name = escape_single_line(schedule.definition.name)
    outcome = await start_triggered_run(assistant, toolbox, schedule)
    for _ in range(_MAX_SETTLE_POLL_COUNT):
        if outcome.session or not outcome.has_unsettled_files:
            break
        await asyncio.sleep(_SETTLE_POLL_SECONDS)
        outcome = await start_triggered_run(assistant, toolbox, schedule)
    if status := _BLOCKED_MESSAGE if outcome.is_blocked else outcome.status:
        print(f"{name}: {escape_single_line(status)}")
    if not outcome.session:
        return not outcome.has_failed
    is_successful = await _finish_unattended(name, outcome.session)
    await run_in_thread(resolve_latest_run, assistant, toolbox, schedule.id)
    return is_successful and not outcome.has_failed


async def _run_unattended(assistant: Assistant, toolbox: ScheduleToolbox, schedule: Schedule) -> bool:
    """Run `schedule` until it finishes or needs approval, and print the outcome. Return False if it failed."""
    name = escape_single_line(schedule.definition.name)
    if not (session := await start_scheduled_run(assistant, toolbox, schedule)):
        print(f"{name}: {_BLOCKED_MESSAGE}")
        return True
    return await _finish_unattended(name, session)


async def _finish_unattended(name: str, session: Session) -> bool:
    """Call this before the turn of `session` can take its first step, so that none of its events is missed."""
    pause_event = asyncio.Event()

    def detect_pause(event: Event) -> None:
        if isinstance(event, ApprovalRequested | TurnFinished):
            pause_event.set()

    session.listeners.append(detect_pause)
    finish_task = asyncio.ensure_future(session.wait_until_finished())
    await pause_event.wait()
    is_awaiting_approval = bool(session.pending_approvals)
    await session.suspend_turn()
    reason = await finish_task
    if is_awaiting_approval:
        outcome = "waiting for approval in the window."
    elif reason == "answer":
        outcome = "done."
    else:
        notice = session.history.find_last(UserNotice)
        outcome = f"not finished. {escape_single_line(notice.text) if notice else ''}"
    print(f"{name} (chat {session.id}): {outcome}")
    return is_awaiting_approval or reason == "answer"

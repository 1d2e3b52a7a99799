"""The `schedule` tool, and schedule editing for Settings. `desktop.application.scheduler` runs the schedules."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

from desktop.agent.approval.policy import Effect
from desktop.agent.history import History
from desktop.agent.messages import UserMessage, generate_id
from desktop.agent.tool import Context, DependencyPendingError, Plan, Tool, ToolError, ToolOutput, planned
from desktop.common.threads import run_in_thread
from desktop.tools.schedules.effects import SCHEDULE
from desktop.tools.schedules.store import Schedule, ScheduleDefinition, ScheduleStore
from desktop.tools.schedules.triggers.state import TriggerCheck, TriggerState
from desktop.tools.schedules.triggers.store import TriggerStore
from desktop.tools.toolbox import DiagnosticResult, Kit, Toolbox
lazy from desktop.tools.schedules import dry_run, form, timing
lazy from desktop.tools.schedules.triggers.checks import check_trigger

MAX_SCHEDULES = 200


class ScheduleToolbox(Toolbox):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._path = kit.data_directory / "schedules.db"
        self._store: ScheduleStore | None = None
        self._lock = threading.Lock()
        self.change_listeners: list[Callable[[], object]] = []  # called, on any thread, when a schedule changes
        kit.journal.undo_handlers["schedule"] = self._undo_records

    @property
    def store(self) -> ScheduleStore:
        with self._lock:
            self._store = self._store or ScheduleStore(self._path)
            return self._store

    @property
    def triggers(self) -> TriggerStore:
        return TriggerStore(self.store.database)

    def list_schedules(self) -> list[Schedule]:
        return self.store.list_schedules() if self._path.exists() else []

    def tools(self) -> Sequence[Tool]:
        return [self._tool]

    @cached_property
    def _tool(self) -> Tool:
        return planned(self.schedule, is_private=False, load_on_demand=True)

    async def schedule(
        self,
        context: Context,
        name: str,
        prompt: str = "",
        script: str = "",
        when: str = "",
        on_mail: str = "",
        on_file: str = "",
        allow: tuple[Literal["save_draft", "organize_mail", "web_search"], ...] = (),
        account: str = "",
        read_folders: tuple[str, ...] = (),
        write_folders: tuple[str, ...] = (),
    ) -> Plan:
        """Run a self-contained prompt, or a run_python script (no model, so prefer it), later or on a trigger. Give
        one of: when (cron, or "YYYY-MM-DD HH:MM" for once; local time), on_mail (a search_mail query), on_file (a
        glob). A script gets the new mail ids or paths in the list `items`. Allow just what it needs unasked; moving
        a file changes both folders. Reusing a name replaces it. The user pauses or deletes it in Settings."""
        if any(effect.kind == SCHEDULE for plan in context.pending_plans for effect in plan.effects):
            raise DependencyPendingError
        values = {"name": name, "prompt": prompt, "script": script, "search": str("web_search" in allow).lower()}
        values |= {"when": when, "on_mail": on_mail, "on_file": on_file, "account": account}
        values |= {"read": "\n".join(read_folders), "write": "\n".join(write_folders)}
        for tool_name, kind in (("save_draft", "draft"), ("organize_mail", "mailbox")):
            if tool_name in allow:
                account_names = await run_in_thread(lambda: form.resolve_account_names(self.kit, account))
                values |= {f"{kind}/{account_name}": "true" for account_name in account_names}
        return await self._build_plan_with_dry_run(context, values)

    def save_schedule(self, definition: ScheduleDefinition, schedule_id: str = "") -> None:
        """Create a schedule, or update `schedule_id`. A running chat loses the grants that `definition` omits."""
        schedule_id = schedule_id or generate_id()
        self._store_definition(definition, schedule_id)
        self._finish_change(schedule_id)

    def save_check(self, schedule: Schedule, check: TriggerCheck) -> None:
        """Store a `check` that starts no run, unless another check or an edit has made it stale."""
        with self.store.database.transaction():
            if self.store.get_schedule(schedule.id) == schedule and self.triggers.is_current(schedule.id, check):
                self.triggers.save_check(schedule.id, check)

    def _finish_change(self, schedule_id: str) -> None:
        """Record the existing items as seen if the trigger is new, and report the change to `change_listeners`."""
        schedule = self.store.get_schedule(schedule_id)
        state = self.triggers.get_state(schedule_id)
        if schedule and state and not state.has_baseline:
            check = check_trigger(self.kit, self.triggers, schedule, is_baseline=True)
            if check and not check.items:  # otherwise a file has just appeared, and the first check reports it
                self.save_check(schedule, check)
        for listener in self.change_listeners:
            listener()

    def _store_definition(self, definition: ScheduleDefinition, schedule_id: str) -> None:
        with self.store.database.transaction():
            other_schedules = [schedule for schedule in self.store.list_schedules() if schedule.id != schedule_id]
            if any(schedule.definition.name.casefold() == definition.name.casefold() for schedule in other_schedules):
                raise ToolError(f"There is already a schedule named {definition.name}. Choose another name.")
            if len(other_schedules) >= MAX_SCHEDULES:
                raise ToolError(f"There are {MAX_SCHEDULES} schedules already. Delete one in Settings first.")
            existing = self.store.get_schedule(schedule_id)
            if existing:
                self.revoke_grants(existing, retained_definition=definition)
            due_after = existing.due_after if existing and existing.definition.when == definition.when else time.time()
            self.store.upsert_schedule(schedule_id, definition, due_after)
            if not existing or existing.definition.trigger != definition.trigger:
                self.triggers.reset_trigger(schedule_id, TriggerState(time.time()) if definition.has_trigger else None)

    def set_paused(self, schedule_id: str, paused: bool) -> None:
        """Pause or resume, skipping missed times. `due_after` never decreases, which could repeat a one-time run."""
        if stored := self.store.get_schedule(schedule_id):
            with self.store.database.transaction():
                self.store.update_columns(schedule_id, is_paused=paused, due_after=max(time.time(), stored.due_after))
                if stored.is_paused and not paused and stored.definition.has_trigger:
                    self.triggers.set_state(schedule_id, TriggerState(time.time()))
            self._finish_change(schedule_id)

    def delete_schedule(self, schedule_id: str) -> None:
        if existing := self.store.get_schedule(schedule_id):
            self.revoke_grants(existing)
            with self.store.database.transaction():
                self.store.delete_schedule(schedule_id)
                self.triggers.reset_trigger(schedule_id, None)
                self.triggers.delete_runs(schedule_id)
            self._finish_change(schedule_id)

    def revoke_grants(self, schedule: Schedule, retained_definition: ScheduleDefinition | None = None) -> None:
        """Revoke the grants that `schedule` gave to its latest chat, except those in `retained_definition`."""
        revoked_grants = set(schedule.definition.grants) - set(
            retained_definition.grants if retained_definition else ()
        )
        for stored in self.kit.grants.list_grants():
            if stored.chat_id == schedule.last_chat_id and stored.grant in revoked_grants:
                self.kit.grants.revoke_grant(stored.id)

    async def before_turn(self, history: History) -> None:
        """Revoke a schedule's grants when the user adds a message to its chat, since they cover only its prompt."""
        if self._path.exists() and sum(isinstance(message, UserMessage) for message in history.messages) > 1:
            for schedule in await run_in_thread(self.list_schedules):
                if schedule.last_chat_id == history.chat_id:
                    self.revoke_grants(schedule)

    async def run_diagnostics(self) -> Sequence[DiagnosticResult]:
        await run_in_thread(self.list_schedules)
        corruption_message = self._store.database.corruption_message if self._store else ""
        return [DiagnosticResult("Schedules", False, corruption_message)] if corruption_message else []

    async def close(self) -> None:
        if self._store:
            self._store.database.close()

    def _find_by_name(self, name: str) -> Schedule | None:
        return next(
            (schedule for schedule in self.list_schedules() if schedule.definition.name.casefold() == name.casefold()),
            None,
        )

    async def _build_plan_with_dry_run(self, context: Context, values: Mapping[str, str]) -> Plan:
        definition = await run_in_thread(lambda: form.parse_form_values(self.kit, values))
        dry_run_text = ""
        if definition.is_automation:
            describe_dry_run = await run_in_thread(lambda: dry_run.describe_dry_run)  # imports off the event loop
            dry_run_text = await describe_dry_run(self.kit, context, definition)
        plan = await run_in_thread(self._build_plan, values, definition, dry_run_text)
        return replace(plan, revise=partial(self._build_plan_with_dry_run, context))

    def _build_plan(self, values: Mapping[str, str], definition: ScheduleDefinition, dry_run_text: str) -> Plan:
        existing = self._find_by_name(definition.name)
        title = f"{'Replace the schedule' if existing else 'Schedule'} “{definition.name}”"
        record = [
            existing.id if existing else generate_id(),
            existing.definition.to_json() if existing else "",
            definition.to_json(),
        ]

        def check() -> None:
            current = self._find_by_name(definition.name)
            current_state = (current.id, current.definition) if current else None
            expected_state = (existing.id, existing.definition) if existing else None
            if current_state != expected_state or form.parse_form_values(self.kit, values) != definition:
                raise ToolError("The schedule, or a folder or account that it names, changed after it was shown.")

        def run(context: Context) -> ToolOutput:
            journal = self.kit.journal
            with journal.acquire_lock():
                check()
                action_id = journal.begin_action(context, "schedule", title, [record])
                try:
                    self._store_definition(definition, record[0])
                except Exception:
                    journal.finish_action(action_id, [])
                    raise
                journal.finish_action(action_id)
            self._finish_change(record[0])  # outside the lock, because it may wait for a mail server
            if existing and existing.is_paused:
                status_text = "It stays paused."
            elif definition.has_trigger:
                status_text = "Only items that appear from now on fire it."
            else:
                status_text = f"Next runs: {timing.format_next_runs(definition.when)}."
            availability_text = "It runs only while Sayso is open or in the tray, or through `sayso schedule run`."
            return ToolOutput(
                f"Scheduled. {status_text} {availability_text}", form.describe_trigger(self.kit, definition)
            )

        return Plan(
            title,
            form.build_preview(self.kit, definition, dry_run_text),
            run,
            effects=(Effect(SCHEDULE, definition.name),),
            check=check,
            fields=form.build_form_fields(self.kit, definition),
        )

    def _undo_records(self, records: list[Any]) -> tuple[list[Any], list[str]]:
        ((schedule_id, previous_json, saved_json),) = records
        current = self.store.get_schedule(schedule_id)
        if not current or current.definition.to_json() == previous_json:
            return [], []
        if current.definition.to_json() != saved_json:
            return records, [f"The schedule {current.definition.name} has been edited since, so it was left as it is."]
        if previous_json:
            self.save_schedule(ScheduleDefinition.from_json(previous_json), schedule_id)
        else:
            self.delete_schedule(schedule_id)
        return [], []

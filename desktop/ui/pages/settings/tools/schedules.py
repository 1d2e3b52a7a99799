"""The Schedules page, which creates, runs, pauses, edits and deletes schedules."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from PySide6.QtWidgets import QBoxLayout

from desktop.agent.approval.previews import escape_invisible, escape_single_line
from desktop.agent.events import ApprovalRequested, Event, TurnFinished
from desktop.agent.session import ChatError, Session
from desktop.agent.tool import ToolError
from desktop.application import scheduler
from desktop.application.assistant import Assistant
from desktop.application.automation_runs import has_run_failed
from desktop.application.chats.service import ChatService
from desktop.application.errors import StoreError
from desktop.common.formatting import format_count
from desktop.common.threads import run_in_thread
from desktop.settings.file import SettingsError
from desktop.tools.schedules import form, timing
from desktop.tools.schedules.store import Schedule, ScheduleDefinition
from desktop.tools.schedules.toolbox import ScheduleToolbox
from desktop.tools.schedules.triggers.store import AutomationRun
from desktop.ui.pages.base import Page, create_card, create_list, create_section
from desktop.ui.pages.settings.tools.schedule_editor import ScheduleEditor
from desktop.ui.widgets.controls import STRETCH, Button, ElidedLabel, Frame, Icon, Label, create_column, create_row
from desktop.ui.widgets.tasks import spawn_task

_EXPECTED_ERRORS = (ChatError, SettingsError, StoreError, ToolError, OSError)
_INTRODUCTION = "They run while Sayso is open or in the tray. If several runs were missed, Sayso catches up once."
_EMPTY_TEXT = "No schedules yet. Ask in a chat: “Every weekday at 8, brief me on my inbox and draft replies.”"
_COLLAPSED_RUN_COUNT = 3
_EXPANDED_RUN_COUNT = 100


class _ScheduleEntry(NamedTuple):
    schedule: Schedule
    status: str  # the reason that its trigger's latest check failed or was skipped
    failure_flags: dict[AutomationRun, bool]  # the runs to show, newest first, and whether each failed
    has_earlier_runs: bool


class SchedulesPage(Page):
    def __init__(self, assistant: Assistant) -> None:
        super().__init__(assistant)
        self._is_showing_list = True  # False while a form is open, which a run's events must not replace
        self._checked_id = ""  # the schedule for which Check now has just found nothing
        self._expanded_id = ""  # the schedule whose older runs are shown
        listener = self._on_event
        assistant.listeners.append(listener)
        self.destroyed.connect(lambda: assistant.listeners.remove(listener))

    async def load_content(self) -> None:
        self.toolbox = await self.assistant.get_toolbox(ScheduleToolbox)
        try:
            entries = await run_in_thread(self._load_entries)
        except StoreError as error:
            self.show_error(str(error))
            return
        if self._is_showing_list:
            self._show_list(entries)

    def _load_entries(self) -> list[_ScheduleEntry]:
        entries = []
        for schedule in self.toolbox.list_schedules():
            max_count = _EXPANDED_RUN_COUNT if schedule.id == self._expanded_id else _COLLAPSED_RUN_COUNT
            runs = self.toolbox.triggers.list_runs(schedule.id, max_count + 1)
            entries.append(
                _ScheduleEntry(
                    schedule,
                    self.toolbox.triggers.get_status(schedule.id),
                    {run: has_run_failed(self.assistant, run.chat_id) for run in runs[:max_count]},
                    has_earlier_runs=len(runs) > max_count and schedule.id != self._expanded_id,
                )
            )
        return entries

    def _show_list(self, entries: list[_ScheduleEntry]) -> None:
        new_button = Button("New schedule", partial(self._edit_schedule, ScheduleDefinition(), ""), icon="plus")
        cards = [self._create_schedule_card(entry) for entry in entries] or [create_list([], _EMPTY_TEXT)]
        self.set_content(create_section("Schedules", _INTRODUCTION, new_button), *cards)
        self._checked_id = ""

    def _on_event(self, session: Session, event: Event) -> None:
        if self._is_showing_list and isinstance(event, ApprovalRequested | TurnFinished):
            spawn_task(self.load_content(), self)

    def _create_schedule_card(self, entry: _ScheduleEntry) -> Frame:
        schedule, status = entry.schedule, entry.status
        definition = schedule.definition
        name = escape_single_line(schedule.definition.name)
        run_state = scheduler.get_active_run_state(self.assistant, schedule)
        next_run_at = (
            next(timing.iter_run_times(definition.when, schedule.due_after), None) if definition.when else None
        )
        if run_state:
            state_badge = (
                Label("Needs your approval", "pill-pending")
                if run_state == "waiting"
                else Label("Running", "pill-good")
            )
        elif definition.has_trigger:
            idle_text = "Nothing new" if schedule.id == self._checked_id else "Watching"
            state_badge = Label("Paused" if schedule.is_paused else idle_text, "pill")
        elif schedule.is_paused or not next_run_at:
            state_badge = Label("Paused" if next_run_at else "Finished", "pill")
        else:
            state_badge = Label(
                f"Next: {timing.format_run_time(next_run_at)}" if next_run_at > time.time() else "Due now", "pill"
            )
        last_run_text = f" Last ran {timing.format_run_time(schedule.last_run_at)}." if schedule.last_run_at else ""
        prompt = " ".join(definition.prompt.split()) or "Runs a script."
        ellipsis = "…" if len(prompt) > 300 else ""
        grants_text = form.format_grants(definition)
        trigger_text = form.describe_trigger(self.toolbox.kit, definition)
        details = create_column(
            Label(escape_invisible(prompt[:300]) + ellipsis, wrap=True),
            Label(
                f"{trigger_text}. Allowed without asking: {grants_text}.{last_run_text}",
                "meta",
                wrap=True,
            ),
            Label(escape_single_line(status), "error", wrap=True) if status and not schedule.is_paused else None,
            *self._create_run_rows(entry, run_state),
            spacing=4,
        )
        return create_card(
            create_row(Icon("clock"), ElidedLabel(name, "strong"), STRETCH, state_badge),
            details,
            self._create_action_buttons(schedule, run_state),
        )

    def _create_run_rows(self, entry: _ScheduleEntry, run_state: str) -> list[QBoxLayout]:
        """Return one row for each run whose chat exists, with a link that opens the chat."""
        schedule = entry.schedule
        name = escape_single_line(schedule.definition.name)
        noun = "mail" if schedule.definition.on_mail else "file"
        rows: list[QBoxLayout] = []
        for run, has_failed in entry.failure_flags.items():
            if (chat := ChatService(self.assistant).get_chat(run.chat_id)) and not chat.is_trashed:
                run_time = timing.format_run_time(run.started_at)
                open_run = partial(self.chat_requested.emit, run.chat_id)
                link = Button(f"Open the run of {run_time}: {name}", open_run, "link", text=run_time)
                count_label = Label(format_count(run.item_count, noun), "meta") if run.item_count else None
                is_active = bool(run_state) and run.chat_id == schedule.last_chat_id
                failure_label = Label("Not finished", "pill-error") if has_failed and not is_active else None
                rows.append(create_row(link, count_label, failure_label, STRETCH))
        if entry.has_earlier_runs:
            expand_runs = partial(self._expand_runs, schedule.id)
            rows.append(create_row(Button(f"Earlier runs: {name}", expand_runs, "link", text="Earlier runs"), STRETCH))
        return rows

    def _expand_runs(self, schedule_id: str) -> None:
        self._expanded_id = schedule_id
        spawn_task(self.load_content(), self)

    def _create_action_buttons(self, schedule: Schedule, run_state: str) -> QBoxLayout:
        name = escape_single_line(schedule.definition.name)

        def create_button(text: str, handler: Callable[[], object], icon: str) -> Button:
            return Button(f"{text}: {name}", handler, "small", icon=icon, text=text)

        has_trigger = schedule.definition.has_trigger
        run_button = create_button(
            "Check now" if has_trigger else "Run now", partial(self._run_schedule, schedule), "play"
        )
        run_button.setEnabled(not run_state and not (has_trigger and schedule.is_paused))
        toggle_paused = partial(
            self._apply_change, partial(self.toolbox.set_paused, schedule.id, not schedule.is_paused)
        )
        last_run_button = None
        if not schedule.definition.is_automation and ChatService(self.assistant).get_chat(schedule.last_chat_id):
            open_last_run = partial(self.chat_requested.emit, schedule.last_chat_id)
            last_run_button = Button(f"Open the last run: {name}", open_last_run, "link", text="Last run")
        return create_row(
            run_button,
            create_button("Resume", toggle_paused, "play")
            if schedule.is_paused
            else create_button("Pause", toggle_paused, "pause"),
            create_button("Edit", partial(self._edit_schedule, schedule.definition, schedule.id), "pencil"),
            STRETCH,
            last_run_button,
            Button(f"Delete: {name}", partial(self._confirm_delete, schedule), role="icon", icon="trash"),
        )

    async def _run_schedule(self, schedule: Schedule) -> None:
        self.show_error("")
        try:
            if schedule.definition.has_trigger:
                outcome = await scheduler.start_triggered_run(self.assistant, self.toolbox, schedule)
                if outcome == scheduler.TriggerOutcome():
                    self._checked_id = schedule.id
            elif not await scheduler.start_scheduled_run(self.assistant, self.toolbox, schedule):
                self.show_error("It has just been started or changed elsewhere, so it was not started again.")
        except _EXPECTED_ERRORS as error:
            self.show_error(str(error))
        spawn_task(self.load_content(), self)

    def _apply_change(self, change: Callable[[], object]) -> None:
        async def apply_and_reload() -> None:
            try:
                await run_in_thread(change)
            except _EXPECTED_ERRORS as error:
                self.show_error(str(error))
            else:
                self._return_to_list()

        spawn_task(apply_and_reload(), self)

    def _return_to_list(self) -> None:
        self.show_error("")
        self._is_showing_list = True
        spawn_task(self.load_content(), self)

    def _edit_schedule(self, definition: ScheduleDefinition, schedule_id: str) -> None:
        kit = self.toolbox.kit
        self._is_showing_list = False
        editor = ScheduleEditor(form.build_form_fields(kit, definition))

        def save_schedule() -> None:
            values = editor.get_values()
            self._apply_change(lambda: self.toolbox.save_schedule(form.parse_form_values(kit, values), schedule_id))

        buttons = create_row(STRETCH, Button("Save", save_schedule, "primary"), Button("Cancel", self._return_to_list))
        self.set_content(create_section("Edit the schedule" if schedule_id else "New schedule"), editor, buttons)
        editor.name_edit.setFocus()

    def _confirm_delete(self, schedule: Schedule) -> None:
        self._is_showing_list = False
        delete_button = Button(
            "Delete", partial(self._apply_change, partial(self.toolbox.delete_schedule, schedule.id)), "danger"
        )
        question = Label(f"Delete “{escape_single_line(schedule.definition.name)}”?", "strong", wrap=True)
        consequence_label = Label(
            "It will not run again. The chats of its past runs are kept, and search finds them.", "muted", wrap=True
        )
        cancel_button = Button("Cancel", self._return_to_list)
        self.set_content(
            create_section("Schedules", _INTRODUCTION),
            create_card(question, consequence_label, create_row(STRETCH, delete_button, cancel_button)),
        )
        cancel_button.setFocus()

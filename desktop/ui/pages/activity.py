"""The Activity page: every change made and mail sent in any chat, by job, with Undo and Redo buttons."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from datetime import date, datetime
from functools import partial
from itertools import groupby

from PySide6.QtWidgets import QBoxLayout, QWidget

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.events import Event, MessageAdded
from desktop.agent.messages import ToolResult
from desktop.agent.session import Session
from desktop.application.activity import ActivityEntry, ActivityJob, JournalAction, load_activity
from desktop.application.assistant import Assistant
from desktop.application.files import FileService
from desktop.common.formatting import format_size
from desktop.ui.pages.base import Page, create_list, create_list_entry, create_section
from desktop.ui.preview.file_chips import create_file_chips
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    ElidedLabel,
    Frame,
    Label,
    LayoutItem,
    clear_layout,
    create_column,
    create_combo_box,
    create_line_edit,
    create_row,
    populate_layout,
)
from desktop.ui.widgets.debounce import CoalescingTimer
from desktop.ui.widgets.tasks import spawn_task

PAGE_SIZE = 15
MAX_COLLAPSED_ENTRIES = 6
_CATEGORY_LABELS = {"": "Everything", "files": "Files", "other": "Mail and the rest", "undone": "Undone"}
MAX_VISIBLE_CONFLICTS = 8

_ICONS_BY_KIND = {"mailbox": "mail", "draft": "mail", "sent": "mail", "note": "note", "schedule": "clock"}

type JournalOperation = Callable[[list[JournalAction]], Coroutine[None, None, list[str]]]


class ActivityPage(Page):
    """Lists the journal's jobs by day, newest first, PAGE_SIZE at a time."""

    def __init__(self, assistant: Assistant) -> None:
        super().__init__(assistant)
        self._visible_count = PAGE_SIZE
        self._pending_ids: set[int] = set()
        self._conflicts_by_action_id: dict[int, list[str]] = {}
        self._refresh_timer = CoalescingTimer(self, 300, lambda: spawn_task(self.load_content(), self))
        self._expanded_action_ids: set[int] = set()  # the newest action of each job that lists all of its entries
        self._load_count = 0
        self._query_edit = create_line_edit("Filter", placeholder="Filter by name")
        self._query_edit.textChanged.connect(lambda: self._refresh_timer.schedule_call())
        self._category_combo_box = create_combo_box(
            "Show", _CATEGORY_LABELS, on_change=lambda _: spawn_task(self.load_content(), self)
        )
        self._list_layout = create_column(spacing=10)
        self.set_content(
            create_section("Changed and sent", "From every chat. Undo and Redo never overwrite later work."),
            create_row(self._query_edit, self._category_combo_box),
            self._list_layout,
        )
        # A running chat can add entries while this page is open.
        listeners = assistant.listeners
        listener = self._on_event
        listeners.append(listener)
        self.destroyed.connect(lambda: listeners.remove(listener))

    async def load_content(self) -> None:
        self._load_count += 1
        load_number = self._load_count
        query = self._query_edit.text()
        category = self._category_combo_box.currentData()
        report = await load_activity(self.assistant, self._visible_count, query, category)
        if load_number != self._load_count:  # a newer load has superseded this one
            return
        items: list[LayoutItem] = []
        for day, jobs in groupby(report.jobs, lambda job: date.fromtimestamp(job.entries[0].action.timestamp)):
            items += [4, Label(_format_day(day), "strong"), *map(self._create_job_card, jobs)]
        if not report.jobs:
            empty_text = "Nothing yet. Changes that you approve appear here, and you can undo them."
            items.append(create_list([], "Nothing matches." if query or category else empty_text))
        if report.has_more:
            items.append(Button("Show more", self._show_more))
        usage_text = f"{format_size(report.backup_bytes)} of {format_size(report.max_backup_bytes)}"
        footer = f"Old contents kept for Undo: {usage_text}. When that is full, the oldest are deleted."
        clear_layout(self._list_layout)
        populate_layout(self._list_layout, [*items, Label(footer, "meta", wrap=True) if report.backup_bytes else None])

    def _on_event(self, session: Session, event: Event) -> None:
        if isinstance(event, MessageAdded) and isinstance(event.message, ToolResult):
            self._refresh_timer.schedule_call()

    def _create_job_card(self, job: ActivityJob) -> Frame:
        newest_action = job.entries[0].action
        chat_title = escape_single_line(job.chat.title) if job.chat else "A deleted chat"
        idle_entries = [entry for entry in job.entries if entry.action.id not in self._pending_ids]
        undoable = [entry.action for entry in idle_entries if entry.is_undoable and entry.action.state != "undone"]
        redoable = [entry.action for entry in idle_entries if entry.is_redoable]
        controls = []
        if len(undoable) > 1:
            controls.append(
                Button("Undo all", partial(self._start_change, self.assistant.undo_actions, undoable), "small")
            )
        if len(redoable) > 1:
            controls.append(
                Button("Redo all", partial(self._start_change, self.assistant.redo_actions, redoable), "small")
            )
        if job.chat:
            open_chat = partial(self.chat_requested.emit, job.chat.id)
            controls.append(Button(f"Open {chat_title}", open_chat, role="icon", icon="chevron-right"))
        time_label = Label(f"{datetime.fromtimestamp(newest_action.timestamp):%H:%M}", "meta")
        heading = create_row(ElidedLabel(chat_title, "strong"), time_label, STRETCH, *controls, margins=(14, 6, 8, 6))
        entries = job.entries if newest_action.id in self._expanded_action_ids else job.entries[:MAX_COLLAPSED_ENTRIES]
        rows: list[LayoutItem] = [heading, *map(self._create_action_entry, entries)]
        if hidden_count := len(job.entries) - len(entries):
            more_button = Button(f"Show {hidden_count:,} more", partial(self._expand_job, newest_action.id), "link")
            rows.append(create_row(more_button, STRETCH, margins=(12, 4, 12, 4)))
        if chips := create_file_chips(FileService(self.assistant), job.files):
            rows.append(create_column(chips, margins=8))
        return create_list(rows)

    def _expand_job(self, action_id: int) -> None:
        self._expanded_action_ids.add(action_id)
        spawn_task(self.load_content(), self)

    def _create_action_entry(self, entry: ActivityEntry) -> QBoxLayout:
        action = entry.action
        controls = [self._create_state_widget(action, entry.is_undoable)]
        if entry.is_redoable and action.id not in self._pending_ids:
            controls.append(
                Button("Redo", partial(self._start_change, self.assistant.redo_actions, [action]), icon="retry")
            )
            controls[-1].setAccessibleDescription(escape_single_line(action.title))
        entry_row = create_list_entry(
            _ICONS_BY_KIND.get(action.kind, "file"), escape_single_line(action.title), "", *controls
        )
        conflicts = self._conflicts_by_action_id.get(action.id)
        if not conflicts:
            return entry_row
        conflict_column = create_column(_create_conflict_frame(conflicts), margins=(40, 0, 12, 12))
        return create_column(entry_row, conflict_column, spacing=0)

    def _create_state_widget(self, action: JournalAction, is_undoable: bool) -> QWidget:
        if action.id in self._pending_ids:
            return Label("Working…", "pill-pending")
        if action.state == "undone":
            return Label("Undone", "pill")
        if action.kind == "sent":
            return Label("Not confirmed", "pill-pending") if action.state == "begun" else Label("Sent", "pill-good")
        if not is_undoable:
            return Label("Cannot be undone", "pill")
        undo_button = Button("Undo", partial(self._start_change, self.assistant.undo_actions, [action]), icon="undo")
        undo_button.setAccessibleDescription(escape_single_line(action.title))
        return undo_button

    def _start_change(self, operation: JournalOperation, actions: list[JournalAction]) -> None:
        """Undo or redo `actions`, and show any conflicts under the newest one."""

        async def show_result() -> None:
            try:
                await self.load_content()
                self._conflicts_by_action_id[actions[0].id] = await asyncio.shield(task)
            finally:
                self._pending_ids.difference_update(action.id for action in actions)
            await self.load_content()

        if self._pending_ids.isdisjoint(action.id for action in actions):
            for action in actions:
                self._pending_ids.add(action.id)
                self._conflicts_by_action_id.pop(action.id, None)
            task = spawn_task(operation(actions))  # no owner, so it continues if the page is closed
            spawn_task(show_result(), self)

    def _show_more(self) -> None:
        self._visible_count += PAGE_SIZE
        spawn_task(self.load_content(), self)


def _create_conflict_frame(conflicts: Sequence[str]) -> Frame:
    lines = [*map(escape_single_line, conflicts[:MAX_VISIBLE_CONFLICTS])]
    if len(conflicts) > len(lines):
        lines.append(f"And {len(conflicts) - len(lines):,} more.")
    labels = [Label("Some things were left as they are", "strong"), *(Label(text, wrap=True) for text in lines)]
    return Frame("warning", create_column(*labels, spacing=4, margins=10))


def _format_day(day: date) -> str:
    age_days = (date.today() - day).days
    return {0: "Today", 1: "Yesterday"}.get(age_days) or f"{day:%A} {day.day} {day:%B %Y}"

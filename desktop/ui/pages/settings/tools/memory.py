"""The Memory page, which lists, searches, adds, edits and deletes notes."""

from collections.abc import Callable
from functools import partial

from desktop.agent.approval.previews import escape_invisible
from desktop.agent.tool import ToolError
from desktop.application.errors import StoreError
from desktop.common.formatting import format_count
from desktop.common.threads import run_in_thread
from desktop.tools.memory.store import MemoryNote
from desktop.tools.memory.toolbox import MemoryToolbox
from desktop.ui.pages.base import Page, create_card, create_list, create_list_entry, create_section
from desktop.ui.pages.settings.tools.toggles import create_tool_switch
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Label,
    LayoutItem,
    clear_layout,
    create_column,
    create_line_edit,
    create_row,
    create_text_edit,
    populate_layout,
)
from desktop.ui.widgets.debounce import CoalescingTimer
from desktop.ui.widgets.tasks import spawn_task

PAGE_SIZE = 50  # notes shown at first, and added by each "Show more"


class MemoryPage(Page):
    async def load_content(self) -> None:
        self.note_store = (await self.assistant.get_toolbox(MemoryToolbox)).note_store
        self.matching_notes: list[MemoryNote] = []
        self.deleted_notes: list[MemoryNote] = []  # the most recent deletion, kept for Undo
        self.edited_note_id: str | None = None  # "" for a new note; None while no editor is open
        self.editor_text = ""  # kept here because a search or a deletion recreates the editor widget
        self.visible_count = PAGE_SIZE
        self.search_edit = create_line_edit("Search notes", placeholder="Search notes")
        self.search_edit.textChanged.connect(CoalescingTimer(self.search_edit, 150, self._start_change).schedule_call)
        self.notes_layout = create_column(spacing=10)
        self.set_content(
            create_section(
                "Memory", "Notes last from one chat to the next. The ones that relate to your message are sent with it."
            ),
            create_card(
                create_tool_switch(self, "Offer to remember things, each on a card", "remember"),
                create_tool_switch(self, "Recall notes in chats", "recall"),
            ),
            create_section("Notes", "", Button("Add a note", partial(self._edit_note, ""), icon="plus")),
            self.search_edit,
            self.notes_layout,
        )
        await self._apply_change(None)

    def _start_change(self, change: Callable[[], None] | None = None) -> None:
        spawn_task(self._apply_change(change), self)

    async def _apply_change(self, change: Callable[[], None] | None, closes_editor: bool = False) -> None:
        """Run `change`, if any, on a worker thread and reload the notes. On failure, the editor keeps its text."""
        keywords = self.search_edit.text().strip()
        try:
            if change:
                await run_in_thread(change)
            notes = await run_in_thread(
                partial(self.note_store.search_notes, keywords) if keywords else self.note_store.list_newest
            )
        except (ToolError, StoreError) as error:
            self.show_error(str(error))
            return
        if closes_editor:
            self.edited_note_id = None
        if keywords == self.search_edit.text().strip():
            self.matching_notes = notes
            self.show_error(self.note_store.corruption_message)
            self._render_notes()

    def _render_notes(self) -> None:
        clear_layout(self.notes_layout)
        if self.deleted_notes:
            deleted_label = Label(f"Deleted {format_count(len(self.deleted_notes), 'note')}.", "muted")
            populate_layout(
                self.notes_layout, [create_row(deleted_label, Button("Undo", self._restore_notes, "link"), STRETCH)]
            )
        entries = [self._create_editor("")] if self.edited_note_id == "" else []
        entries += [self._create_note_entry(note) for note in self.matching_notes[: self.visible_count]]
        is_searching = bool(self.search_edit.text().strip())
        empty_text = "No note matches." if is_searching else "No notes yet. Ask Sayso to remember something."
        populate_layout(self.notes_layout, [create_list(entries, empty_text)])
        if self.matching_notes:
            show_more_button = (
                Button("Show more", self._show_more) if len(self.matching_notes) > self.visible_count else None
            )
            delete_all_button = Button(
                "Delete these" if is_searching else "Delete all",
                partial(self._delete_notes, self.matching_notes),
                "danger",
            )
            populate_layout(
                self.notes_layout,
                [
                    create_row(
                        Label(format_count(len(self.matching_notes), "note"), "meta"),
                        show_more_button,
                        STRETCH,
                        delete_all_button,
                    )
                ],
            )

    def _create_note_entry(self, note: MemoryNote) -> LayoutItem:
        if note.note_id == self.edited_note_id:
            return self._create_editor(note.note_id)
        edit_button = Button(
            f"Edit the note {note.text[:60]}",
            partial(self._edit_note, note.note_id, note.text),
            role="icon",
            icon="pencil",
        )
        delete_button = Button(
            f"Delete the note {note.text[:60]}", partial(self._delete_notes, [note]), role="icon", icon="trash"
        )
        return create_list_entry(
            "note",
            escape_invisible(note.text),
            " · ".join(filter(None, [note.date_text, note.project])),
            edit_button,
            delete_button,
        )

    def _create_editor(self, note_id: str) -> LayoutItem:
        editor = self.editor = create_text_edit(
            "Note", self.editor_text, "For example: Invoices go in ~/Documents/Tax.", line_count=3
        )
        editor.textChanged.connect(lambda: setattr(self, "editor_text", editor.toPlainText()))
        save_button = Button(
            "Save",
            lambda: spawn_task(
                self._apply_change(partial(self.note_store.add_note, self.editor_text, note_id), closes_editor=True),
                self,
            ),
            "primary",
        )
        return create_column(
            editor, create_row(STRETCH, save_button, Button("Cancel", partial(self._edit_note, None))), margins=12
        )

    def _edit_note(self, note_id: str | None, text: str = "") -> None:
        self.edited_note_id = note_id
        self.editor_text = text
        self.show_error("")
        self._render_notes()
        (self.search_edit if note_id is None else self.editor).setFocus()

    def _show_more(self) -> None:
        self.visible_count += PAGE_SIZE
        self._render_notes()

    def _delete_notes(self, notes: list[MemoryNote]) -> None:
        self.deleted_notes = notes
        self._start_change(partial(self.note_store.delete_notes, [note.note_id for note in notes]))

    def _restore_notes(self) -> None:
        notes = self.deleted_notes
        self.deleted_notes = []
        self._start_change(partial(self.note_store.upsert_notes, notes))

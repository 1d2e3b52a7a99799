"""The `remember` and `recall` tools, for notes that persist across chats."""

import hashlib
from collections.abc import Sequence

from desktop.agent.approval.policy import Effect
from desktop.agent.approval.previews import DetailsPreview, FormField
from desktop.agent.context.request import wrap_untrusted_text
from desktop.agent.history import HistoryView
from desktop.agent.messages import ContextMessage, UserMessage, generate_id
from desktop.agent.tool import Context, Plan, Tool, ToolOutput, planned
from desktop.common.formatting import format_count
from desktop.common.threads import run_in_thread
from desktop.settings.projects import get_active_project_name
from desktop.store.database import StoreError
from desktop.tools.memory.effects import NOTE
from desktop.tools.memory.store import MemoryNote, NoteStore, validate_note_text
from desktop.tools.toolbox import DiagnosticResult, Kit, Toolbox

MAX_RECALLED_NOTES = 5  # added to the context before a turn
MAX_LISTED_NOTES = 30  # returned by `recall`
MAX_RECALLED_CHARACTERS = 2_500  # per turn, so that notes cannot fill a small context window


class MemoryToolbox(Toolbox):
    """Provides the memory tools, and adds relevant notes to the context before each turn."""

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self.note_store = NoteStore(kit.data_directory / "notes.db")
        kit.journal.undo_handlers["note"] = self._undo_remember
        self._tools = [
            planned(self.remember, is_private=False),
            planned(self.recall, reads=True, is_private=False, load_on_demand=True),
        ]

    def tools(self) -> Sequence[Tool]:
        return self._tools

    def remember(self, context: Context, note: str) -> Plan:
        """Keep one lasting fact or preference of the user's for later chats."""
        text = validate_note_text(note)
        project = get_active_project_name(self.kit.settings.current)

        def run(context: Context) -> ToolOutput:
            journal = self.kit.journal
            note_id = generate_id()
            with journal.acquire_lock():
                if self.note_store.contains_text(text, project):
                    return ToolOutput("That is remembered already.", "known already")
                title = f"Remember “{text[:70]}{'…' if len(text) > 70 else ''}”"
                action_id = journal.begin_action(context, "note", title, [[note_id, text]])
                self.note_store.add_note(text, note_id, project)
                journal.finish_action(action_id)
            return ToolOutput("Remembered.", "remembered")

        return Plan(
            f"Remember this in the chats of {project}" if project else "Remember this in later chats",
            DetailsPreview((("Note", text),)),
            run,
            effects=(Effect(NOTE),),
            fields=(FormField("note", "Note", text, input_type="text"),),
            revise=lambda values: self.remember(context, values["note"]),
        )

    def recall(self, context: Context, query: str = "") -> Plan:
        """Search remembered notes by keywords. With none, list the newest."""

        def run(context: Context) -> ToolOutput:
            notes = self.note_store.search_notes(query) if query.strip() else self.note_store.list_newest()
            notes = self._filter_by_project(notes)
            text = _format_notes(notes[:MAX_LISTED_NOTES]) or "No note matches."
            if len(notes) > MAX_LISTED_NOTES:
                text += (
                    f"\n[{MAX_LISTED_NOTES} of {len(notes)} notes are shown. Search by other keywords for the rest.]"
                )
            return ToolOutput(text, format_count(len(notes), "note"), is_private=bool(notes))

        return Plan("Recall notes", DetailsPreview((("Query", query),)), run)

    async def get_context_notes(self, history: HistoryView) -> Sequence[ContextMessage]:
        user_message = history.find_last(UserMessage)
        if (
            not user_message
            or "recall" in self.kit.settings.current.tools_off
            or not self.note_store.has_database_file()
        ):
            return ()
        notes = await run_in_thread(self._find_relevant_notes, user_message.text)
        while len(text := _format_notes(notes)) > MAX_RECALLED_CHARACTERS:
            notes.pop()
        if not notes:
            return ()
        # Text cannot contain its own digest, so a note cannot close the delimiter. The digest is also deterministic, so
        # identical notes are not sent twice.
        delimiter_id = hashlib.sha256(text.encode()).hexdigest()[:24]
        return [
            ContextMessage(
                f"Notes from earlier chats that may be relevant:\n{wrap_untrusted_text(text, delimiter_id)}",
                "memory",
                is_private=True,
            )
        ]

    async def run_diagnostics(self) -> Sequence[DiagnosticResult]:
        if not self.note_store.has_database_file():
            return ()
        try:
            corruption_message = await run_in_thread(lambda: self.note_store.database.corruption_message)
            return [
                DiagnosticResult(
                    "Memory",
                    not corruption_message,
                    corruption_message or format_count(await run_in_thread(self.note_store.count_notes), "note"),
                )
            ]
        except StoreError as error:
            return [DiagnosticResult("Memory", False, str(error))]

    async def close(self) -> None:
        self.note_store.close()

    def _find_relevant_notes(self, message: str) -> list[MemoryNote]:
        notes = self.note_store.find_relevant(message, MAX_RECALLED_NOTES)
        if self._filter_by_project(notes) != notes:  # another project's notes must not use up the limit
            notes = self._filter_by_project(self.note_store.find_relevant(message, -1))
        return notes[:MAX_RECALLED_NOTES]

    def _filter_by_project(self, notes: Sequence[MemoryNote]) -> list[MemoryNote]:
        project = get_active_project_name(self.kit.settings.current)
        return [note for note in notes if note.project in ("", project)]

    def _undo_remember(self, steps: list[list[str]]) -> tuple[list[list[str]], list[str]]:
        ((note_id, text),) = steps
        if (note := self.note_store.get_note(note_id)) and note.text != text:
            return steps, [f"The note “{note.text}” was edited since, so it stays. It can be deleted in Settings."]
        self.note_store.delete_notes([note_id])
        return [], []


def _format_notes(notes: Sequence[MemoryNote]) -> str:
    return "\n".join(f"- {note.text} ({note.date_text})" for note in notes)

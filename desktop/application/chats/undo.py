"""Selecting and undoing the journal actions of an approval card or a turn."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from desktop.agent.messages import Message, UserMessage
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
lazy from desktop.tools.changes.journal import JournalAction
lazy from desktop.tools.changes.redo import RedoStore


class UndoReport(NamedTuple):
    """The outcome of undoing one turn."""

    action_count: int  # actions selected for undo
    undone_titles: list[str]
    conflicts: list[str]  # one sentence for each change that was not undone


class UndoService:
    """Undo within one chat. The `undo_calls` and `undo_turn` methods return one sentence for each conflict."""

    def __init__(self, assistant: Assistant, chat_id: str) -> None:
        self._assistant = assistant
        self._chat_id = chat_id

    async def get_call_states(self) -> dict[str, str]:
        """Return the journal state, or "redoable", by call id, for the calls whose kind of action can be undone."""
        undoable_kinds = await self._get_undoable_kinds()
        actions = [action for action in await self._load_actions() if action.kind in undoable_kinds]
        files = (await self._assistant.load_tool_services()).files
        return await run_in_thread(
            lambda: {
                action.call_id: "redoable" if RedoStore(files).can_redo(action) else action.state for action in actions
            }
        )

    async def redo_calls(self, call_ids: Collection[str]) -> list[str]:
        return await self._assistant.redo_actions(
            [action for action in await self._load_actions() if action.call_id in call_ids]
        )

    async def find_applied_actions(self, messages: Sequence[Message]) -> list[JournalAction]:
        """Return the actions still in effect from the turns that the user messages in `messages` start."""
        turn_ids = {message.id for message in messages if isinstance(message, UserMessage)}
        actions = await self._load_actions()
        return [action for action in actions if action.turn_id in turn_ids and action.state in ("begun", "done")]

    async def undo_calls(self, messages: Sequence[Message], call_ids: Collection[str]) -> list[str]:
        """Undo `call_ids` on the branch `messages`. An irreversible action, such as sent mail, is not a conflict."""
        actions = await self.find_applied_actions(messages)
        undoable_kinds = await self._get_undoable_kinds()
        selected = [action for action in actions if action.call_id in call_ids and action.kind in undoable_kinds]
        return await self._assistant.undo_actions(selected)

    async def undo_turn(self, first_message: UserMessage) -> list[str]:
        return await self._assistant.undo_actions(await self.find_applied_actions([first_message]))

    async def undo_latest_turn(self) -> UndoReport:
        """Undo the latest turn that changed something. Raises ChatError if the chat is running."""
        journal = (await self._assistant.load_tool_services()).journal
        with self._assistant.chats.lock_chat(self._chat_id):
            actions = await run_in_thread(journal.get_latest_turn_actions, self._chat_id)
            conflicts = await self._assistant.undo_actions(actions)
        undone_ids = {action.id for action in await self._load_actions() if action.state == "undone"}
        return UndoReport(len(actions), [action.title for action in actions if action.id in undone_ids], conflicts)

    async def _load_actions(self) -> list[JournalAction]:
        return await run_in_thread((await self._assistant.load_tool_services()).journal.list_actions, self._chat_id)

    async def _get_undoable_kinds(self) -> Collection[str]:
        return (await self._assistant.load_tool_services()).journal.undo_handlers

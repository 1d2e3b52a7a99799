"""Listing, searching, renaming, pinning, deleting and exporting stored chats."""

from pathlib import Path
from typing import Literal

from desktop.agent.history import History
from desktop.agent.messages import ToolCall
from desktop.application.assistant import Assistant
from desktop.application.chats import export
from desktop.common.threads import run_in_thread
from desktop.store.chats import ChatRecord as ChatRecord
from desktop.store.search import ChatSearchHit as ChatSearchHit
from desktop.store.search import search_chats

type ChatStatus = Literal["waiting", "working"]


class ChatService:
    """Operations on whole chats, identified by `chat_id`."""

    def __init__(self, assistant: Assistant) -> None:
        self._assistant = assistant

    def get_chat(self, chat_id: str) -> ChatRecord | None:
        """Return None if the chat was erased or has no message yet."""
        return self._assistant.chats.get_chat(chat_id)

    def list_chats(self) -> list[ChatRecord]:
        """Return the chats outside the trash, without the runs of automations unless they are waiting or pinned."""
        run_ids = self._assistant.chats.list_automation_run_ids()
        chats = self._assistant.chats.list_chats()
        return [chat for chat in chats if chat.id not in run_ids or chat.is_awaiting_approval or chat.is_pinned]

    def list_trashed_chats(self) -> list[ChatRecord]:
        return self._assistant.chats.list_chats(is_trashed=True)

    def get_statuses(self, chats: list[ChatRecord]) -> dict[str, ChatStatus]:
        """Return the status by chat id of the running sessions and of the `chats` that wait for approval."""
        statuses: dict[str, ChatStatus] = {chat.id: "waiting" for chat in chats if chat.is_awaiting_approval}
        for session in self._assistant.sessions.values():
            if session.is_running:
                needs_answer = any(not approval.request.countdown_seconds for approval in session.pending_approvals)
                statuses[session.id] = "waiting" if needs_answer else "working"
        return statuses

    async def load_pending_calls(self, chat_id: str) -> list[ToolCall]:
        """Return the stored tool calls that have no result."""
        return History(await run_in_thread(self._assistant.chats.load_messages, chat_id)).get_pending_calls()

    async def load_message_times(self, chat_id: str) -> list[float]:
        return await run_in_thread(self._assistant.chats.load_message_times, chat_id)

    async def search_chats(self, query: str) -> list[ChatSearchHit]:
        return await run_in_thread(search_chats, self._assistant.database, query)

    def rename_chat(self, chat_id: str, title: str) -> None:
        self._assistant.chats.update_chat(chat_id, title=title)

    def set_pinned(self, chat_id: str, is_pinned: bool) -> None:
        self._assistant.chats.update_chat(chat_id, pinned=is_pinned)

    async def move_to_trash(self, chat_id: str) -> None:
        """Stop the chat if it is running, then move it to the trash."""
        if session := self._assistant.sessions.get(chat_id):
            session.stop_turn()
            await session.wait_until_finished()  # Stopping stores the queued messages, and storing one clears `binned`.
        self._assistant.chats.update_chat(chat_id, binned=True)

    def restore_chat(self, chat_id: str) -> None:
        self._assistant.chats.update_chat(chat_id, binned=False)

    async def erase_chat(self, chat_id: str) -> None:
        """Delete the chat permanently."""
        await run_in_thread(self._assistant.chats.delete_chat, chat_id)

    async def export_chat(self, chat: ChatRecord, path: Path, *, as_json: bool) -> None:
        """Write the current branch to `path` as JSON or Markdown. Raises OSError if it cannot be written."""

        def write_file() -> None:
            export_function = export.export_json if as_json else export.export_markdown
            path.write_text(export_function(chat, self._assistant.chats.load_messages(chat.id)), "utf-8")

        await run_in_thread(write_file)

"""The Bin page, which restores or erases deleted chats. Chats are never erased automatically."""

from functools import partial

from PySide6.QtWidgets import QBoxLayout

from desktop.agent.approval.previews import escape_single_line
from desktop.application.chats.service import ChatRecord, ChatService
from desktop.ui.pages.base import Page, create_list, create_list_entry, create_section
from desktop.ui.widgets.controls import Button

PAGE_SIZE = 50


class TrashPage(Page):
    _visible_count = PAGE_SIZE
    _pending_delete_chat_id = ""  # the chat whose permanent deletion awaits confirmation

    async def load_content(self) -> None:
        chats = ChatService(self.assistant).list_trashed_chats()
        description = "A chat stays here until you restore it or delete it for good."
        show_more_button = Button("Show more", self._show_more) if len(chats) > self._visible_count else None
        entries = [self._create_chat_entry(chat) for chat in chats[: self._visible_count]]
        self.set_content(
            create_section("Bin", description), create_list(entries, "The bin is empty."), show_more_button
        )

    def _create_chat_entry(self, chat: ChatRecord) -> QBoxLayout:
        title = escape_single_line(chat.title)
        if chat.id == self._pending_delete_chat_id:
            buttons = [
                Button("Delete for good", self._delete_chat, "danger"),
                Button("Keep", partial(self._set_pending_delete, "")),
            ]
            return create_list_entry("warning", title, "This cannot be undone.", *buttons)
        restore_button = Button(f"Restore {title}", partial(self._restore_chat, chat.id), text="Restore")
        delete_button = Button(f"Delete {title}", partial(self._set_pending_delete, chat.id), role="icon", icon="close")
        return create_list_entry("trash", title, "", restore_button, delete_button)

    async def _show_more(self) -> None:
        self._visible_count += PAGE_SIZE
        await self.load_content()

    async def _set_pending_delete(self, chat_id: str) -> None:
        self._pending_delete_chat_id = chat_id
        await self.load_content()

    async def _delete_chat(self) -> None:
        await ChatService(self.assistant).erase_chat(self._pending_delete_chat_id)
        self.saved.emit()
        await self.load_content()

    async def _restore_chat(self, chat_id: str) -> None:
        ChatService(self.assistant).restore_chat(chat_id)
        self.saved.emit()
        await self.load_content()

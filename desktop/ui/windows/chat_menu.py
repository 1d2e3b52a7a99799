"""The menu that renames, pins or exports a chat, or moves it to the bin."""

import re
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QPoint, Signal
from PySide6.QtWidgets import QWidget

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.session import ChatError
from desktop.application.chats.projects import move_chat
from desktop.application.chats.service import ChatRecord, ChatService
from desktop.application.errors import StoreError
from desktop.ui.chat.pane import ChatPane
from desktop.ui.widgets.controls import Handler, choose_files, show_menu
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.windows.sidebar import Sidebar
lazy from desktop.application.chats.titles import generate_title


class ChatMenu(QObject):
    """Performs the menu's actions, and the rename and delete requests of the sidebar's chat list."""

    changed = Signal()
    open_chat_trashed = Signal()  # the chat that `chat_pane` shows was moved to the bin

    def __init__(self, sidebar: Sidebar, chat_pane: ChatPane) -> None:
        super().__init__(sidebar)
        self.sidebar = sidebar
        self.chat_pane = chat_pane
        self._chat_service = ChatService(chat_pane.assistant)
        sidebar.chat_list.menu_requested.connect(
            lambda chat_id, position: self.show_for_chat(chat_id, sidebar, position)
        )
        sidebar.chat_list.rename_requested.connect(self._save_title)
        sidebar.chat_list.trash_requested.connect(lambda chat_id: spawn_task(self._trash_chat(chat_id)))

    def show_for_chat(self, chat_id: str, anchor: QWidget, position: QPoint | None = None) -> None:
        """Open the menu for `chat_id` at the global `position`, or beside `anchor` if `position` is None."""
        if not (chat := self._chat_service.get_chat(chat_id)):
            return
        entries: list[tuple[str, Handler]] = [
            ("Rename", partial(self._rename_chat, chat_id)),
            ("Suggest a title", partial(self._suggest_title, chat_id)),
            ("Unpin" if chat.is_pinned else "Pin", partial(self._set_pinned, chat_id, not chat.is_pinned)),
            ("Export as Markdown…", partial(self._export_chat, chat, "md")),
            ("Export as JSON…", partial(self._export_chat, chat, "json")),
        ]
        assistant = self.chat_pane.assistant
        for name in assistant.settings.current.projects:
            verb, destination = ("Take out of", "") if name == chat.project else ("Move to", name)
            entries.append((f"{verb} {escape_single_line(name)}", partial(self._move_chat, chat_id, destination)))
        show_menu(anchor, [*entries, None, ("Move to the bin", partial(self._trash_chat, chat_id))], position)

    def _move_chat(self, chat_id: str, project_name: str) -> None:
        move_chat(self.chat_pane.assistant, chat_id, project_name)
        self.changed.emit()

    def _rename_chat(self, chat_id: str) -> None:
        self.sidebar.show()
        self.sidebar.chat_list.start_rename(chat_id)

    async def _suggest_title(self, chat_id: str) -> None:
        await self.chat_pane.assistant.load_tool_services()  # imports the modules of `generate_title` on a thread
        try:
            self._save_title(chat_id, await generate_title(self.chat_pane.assistant, chat_id))
        except (ChatError, StoreError) as error:
            self.chat_pane.banner.show_prompt(str(error))

    def _save_title(self, chat_id: str, title: str) -> None:
        self._chat_service.rename_chat(chat_id, title)
        self.changed.emit()

    def _set_pinned(self, chat_id: str, is_pinned: bool) -> None:
        self._chat_service.set_pinned(chat_id, is_pinned)
        self.changed.emit()

    async def _trash_chat(self, chat_id: str) -> None:
        await self._chat_service.move_to_trash(chat_id)
        self.changed.emit()
        if chat_id == self.chat_pane.session.id:
            self.open_chat_trashed.emit()

    def _export_chat(self, chat: ChatRecord, extension: str) -> None:
        async def export_to_path(paths: list[str]) -> None:
            try:
                await self._chat_service.export_chat(chat, Path(paths[0]), as_json=extension == "json")
            except OSError as error:
                self.chat_pane.banner.show_prompt(f"The chat was not exported: {error.strerror}. Choose another place.")

        file_stem = re.sub(r"[^\w -]", "", chat.title).strip() or "Chat"
        choose_files(self.chat_pane, "Export the chat", export_to_path, save_as=f"{file_stem}.{extension}")

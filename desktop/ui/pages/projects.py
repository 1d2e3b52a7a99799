"""The Projects page: each project's folders, instructions, default model and chats."""

from functools import partial
from pathlib import Path

from PySide6.QtGui import QHideEvent

from desktop.agent.approval.previews import escape_single_line
from desktop.application.chats.service import ChatService
from desktop.application.provider_setup import list_configured_models
from desktop.settings.schema import ProjectSettings
from desktop.ui.pages.base import Page, create_card, create_field, create_list, create_list_entry, create_section
from desktop.ui.pages.settings_writer import set_membership, wait_for_pending_saves
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    LayoutItem,
    choose_files,
    create_combo_box,
    create_line_edit,
    create_row,
    create_text_edit,
    show_menu,
)
from desktop.ui.widgets.debounce import CoalescingTimer
from desktop.ui.widgets.tasks import spawn_task


class ProjectsPage(Page):
    _save_timers: tuple[CoalescingTimer, ...] = ()

    def hideEvent(self, event: QHideEvent) -> None:
        self._flush_edits()

    async def load_content(self) -> None:
        self._flush_edits()
        await wait_for_pending_saves(self.assistant.settings)
        self._paths = (await self.assistant.load_tool_services()).paths
        self._name_edit = create_line_edit("Project name", "", "For example: Northwind")
        self._name_edit.returnPressed.connect(lambda: spawn_task(self._add_project(), self))
        items: list[LayoutItem] = [
            create_section(
                "New project", "A project groups chats. Its folders, instructions and notes apply only in those chats."
            ),
            create_row(self._name_edit, Button("Add project", self._add_project, icon="plus")),
        ]
        for name, project in self.settings.projects.items():
            items += self._create_project_items(name, project)
        self.set_content(*items)

    def _create_project_items(self, name: str, project: ProjectSettings) -> list[LayoutItem]:
        label = escape_single_line(name)
        folder_entries = [
            create_list_entry(
                "folder",
                folder,
                "",
                Button(f"Remove {folder}", partial(self._set_folder, name, folder, False), role="icon", icon="close"),
            )
            for folder in project.folders
        ]
        instructions_edit = create_text_edit(f"Instructions for {label}", project.instructions, "Bill in pounds.")
        timer = CoalescingTimer(
            self, 500, lambda: self.save_settings({("projects", name, "instructions"): instructions_edit.toPlainText()})
        )
        self._save_timers += (timer,)
        instructions_edit.textChanged.connect(timer.schedule_call)
        models = dict.fromkeys(filter(None, [*list_configured_models(self.settings), project.model]))
        model_combo_box = create_combo_box(
            f"Model for {label}",
            {"": "The usual model"} | {model: model for model in models},
            project.model,
            on_change=lambda model: self.save_settings({("projects", name, "model"): model or None}),
        )
        remove_button = Button("Remove project", lambda: self._confirm_removal(name, remove_button))
        chats = [chat for chat in ChatService(self.assistant).list_chats() if chat.project == name]
        chat_entries = [(escape_single_line(chat.title), partial(self.chat_requested.emit, chat.id)) for chat in chats]
        chats_button = Button(f"Chats ({len(chats)})", lambda: show_menu(chats_button, chat_entries))
        chats_button.setEnabled(bool(chats))
        new_chat_button = Button(f"New chat in {label}", partial(self.project_chat_requested.emit, name), "primary")
        return [
            create_section(label, "", chats_button, new_chat_button),
            create_card(
                create_field("Folders", create_list(folder_entries, "No folders yet.")),
                create_field("Instructions", instructions_edit),
                create_field("Model for new chats", model_combo_box),
                create_row(
                    Button("Add a folder", partial(self._choose_folder, name), icon="plus"), STRETCH, remove_button
                ),
            ),
        ]

    def _flush_edits(self) -> None:
        for timer in self._save_timers:
            timer.flush_pending()

    async def _add_project(self) -> None:
        name = " ".join(self._name_edit.text().split())
        if not name or name in self.settings.projects:
            self.show_error("Give the project a name that no other project has.")
        elif await self.save_settings({("projects", name, "folders"): []}):
            await self.load_content()

    def _choose_folder(self, name: str) -> None:
        async def add_folder(selected_paths: list[str]) -> None:
            await self._set_folder(name, self._paths.show(str(Path(selected_paths[0]))), True)

        choose_files(self, "Add a folder", add_folder, select_directory=True)

    async def _set_folder(self, name: str, folder: str, is_member: bool) -> None:
        if await self.save_settings(
            lambda settings: {
                ("projects", name, "folders"): set_membership(settings.projects[name].folders, folder, is_member) or []
            }
        ):
            await self.load_content()

    def _confirm_removal(self, name: str, button: Button) -> None:
        async def remove_project() -> None:
            self._flush_edits()  # a later save would create the project again
            if await self.save_settings({("projects", name): None}):
                await self.load_content()

        show_menu(button, [("Remove the project, and keep its chats and files", remove_project)])

"""The General page: readable directories, standing instructions, the theme and the step limit."""

from functools import partial
from pathlib import Path

from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QSpinBox

from desktop.ui.pages.base import Page, create_field, create_list, create_list_entry, create_section
from desktop.ui.pages.settings_writer import set_membership, wait_for_pending_saves
from desktop.ui.widgets.controls import STRETCH, Button, choose_files, create_combo_box, create_row, create_text_edit
from desktop.ui.widgets.debounce import CoalescingTimer


class GeneralPage(Page):
    _instructions_save_timer: CoalescingTimer | None = None

    def hideEvent(self, event: QHideEvent) -> None:
        if self._instructions_save_timer:
            self._instructions_save_timer.flush_pending()

    async def load_content(self) -> None:
        if self._instructions_save_timer:
            self._instructions_save_timer.flush_pending()
        await wait_for_pending_saves(self.assistant.settings)
        self.paths = (await self.assistant.load_tool_services()).paths
        directory_entries = [
            create_list_entry(
                "folder",
                directory,
                "",
                Button(f"Remove {directory}", partial(self._remove_directory, directory), role="icon", icon="close"),
            )
            for directory in self.settings.folders
        ]
        add_button = Button(
            "Add a folder",
            lambda: choose_files(self, "Add a folder", self._add_directories, select_directory=True),
            icon="plus",
        )

        placeholder = "For example: Answer briefly. Dates are day first."
        instructions_edit = create_text_edit("Standing instructions", self.settings.instructions, placeholder)
        self._instructions_save_timer = CoalescingTimer(
            self, 500, lambda: self.save_settings({("instructions",): instructions_edit.toPlainText() or None})
        )
        instructions_edit.textChanged.connect(self._instructions_save_timer.schedule_call)

        theme_labels = {"system": "Follow the system", "light": "Light", "dark": "Dark"}
        theme_combo_box = create_combo_box(
            "Appearance",
            theme_labels,
            self.settings.theme,
            on_change=lambda name: self.save_settings({("theme",): name}),
        )
        max_steps_spin_box = QSpinBox(minimum=1, maximum=10000, value=self.settings.max_steps)
        max_steps_spin_box.setAccessibleName("Steps in one turn")
        max_steps_spin_box.editingFinished.connect(
            lambda: self.save_settings({("max_steps",): max_steps_spin_box.value()})
        )

        self.set_content(
            create_section(
                "Folders",
                "Sayso may read these without asking. Changing anything still needs your approval.",
                add_button,
            ),
            create_list(directory_entries, "No folders yet. Sayso asks before it reads anything."),
            create_section("Standing instructions", "Given to the model in every chat."),
            instructions_edit,
            12,
            create_row(
                create_field("Appearance", theme_combo_box),
                create_field("Steps in one turn", max_steps_spin_box),
                STRETCH,
                spacing=24,
            ),
        )

    async def _add_directories(self, selected_paths: list[str]) -> None:
        display_paths = [self.paths.show(str(Path(directory))) for directory in selected_paths]
        if await self.save_settings(
            lambda settings: {("folders",): list(dict.fromkeys([*settings.folders, *display_paths]))}
        ):
            await self.load_content()

    async def _remove_directory(self, directory: str) -> None:
        if await self.save_settings(
            lambda settings: {("folders",): set_membership(settings.folders, directory, is_member=False)}
        ):
            await self.load_content()

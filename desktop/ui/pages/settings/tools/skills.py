"""The Skills page: the installed skills, a form for a new one, and switches for two built-in tools."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.tool import ToolError
from desktop.common.threads import run_in_thread
from desktop.tools.skills.toolbox import Skill, SkillToolbox
from desktop.ui.pages.base import Page, create_card, create_field, create_list, create_list_entry, create_section
from desktop.ui.pages.settings.tools.toggles import create_tool_switch
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Frame,
    Label,
    LayoutItem,
    create_line_edit,
    create_row,
    create_text_edit,
)
from desktop.ui.widgets.tasks import spawn_task


class SkillsPage(Page):
    async def load_content(self) -> None:
        self.toolbox = await self.assistant.get_toolbox(SkillToolbox)
        skills = await run_in_thread(self.toolbox.scan_skills)
        self.form = self._create_form()
        self.set_content(
            create_section(
                "Skills",
                "A skill is your own written guide to a task. It never lets Sayso skip an approval.",
                Button("Open the folder", partial(self._open_directory, self.toolbox.directory)),
                Button("New skill", self._show_form, icon="plus"),
            ),
            self.form,
            create_list(
                [self._create_skill_entry(skill) for skill in skills],
                "No skills yet. Write one, or copy one into the folder.",
            ),
            create_section("Built in"),
            create_card(
                create_tool_switch(self, "Calculate in a Python sandbox", "run_python"),
                create_tool_switch(self, "Stop to think between steps", "think"),
            ),
        )

    def _create_skill_entry(self, skill: Skill) -> LayoutItem:
        name = escape_single_line(skill.name)
        return create_list_entry(
            "file",
            name,
            escape_single_line(skill.error_message or skill.description[:300]),
            *([Label("Not used", "pill-error")] if skill.error_message else []),
            Button(f"Open {name}", partial(self._open_directory, skill.directory), role="icon", icon="folder"),
            Button(
                f"Move {name} to the trash",
                partial(self._apply_change, partial(self.toolbox.trash_skill, skill)),
                role="icon",
                icon="trash",
            ),
        )

    def _create_form(self) -> Frame:
        self.name_edit = create_line_edit("Skill name", placeholder="meeting-minutes")
        description_edit = create_line_edit("When to use it", placeholder="Writing up the notes from a meeting")
        guide_edit = create_text_edit(
            "Guide", placeholder="List the decisions first, then who does what by when.", line_count=7
        )

        def save_skill() -> None:
            self._apply_change(
                partial(
                    self.toolbox.create_skill, self.name_edit.text(), description_edit.text(), guide_edit.toPlainText()
                )
            )

        form = create_card(
            create_field("Name", self.name_edit, "Also its command: type / in the message box."),
            create_field(
                "When to use it",
                description_edit,
                "The model sees this in every chat, and the guide only when it is needed.",
            ),
            create_field("Guide", guide_edit),
            create_row(
                STRETCH,
                Button("Save", save_skill, "primary"),
                Button("Cancel", partial(self._apply_change, lambda: None)),
            ),
        )
        form.hide()
        return form

    def _show_form(self) -> None:
        self.form.show()
        self.name_edit.setFocus()

    def _apply_change(self, change: Callable[[], None]) -> None:
        async def apply_and_reload() -> None:
            try:
                await run_in_thread(change)
            except (ToolError, OSError) as error:
                self.show_error(format_exception(error))
                return
            self.show_error("")
            await self.load_content()
            self.saved.emit()

        spawn_task(apply_and_reload(), self)

    def _open_directory(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        opened = QDesktopServices.openUrl(QUrl.fromLocalFile(directory))
        self.show_error("" if opened else f"No file manager could be started. The folder is {directory}.")

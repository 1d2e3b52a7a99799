"""The Shell page: sandbox availability, the network and no-sandbox options, and resource limits."""

from PySide6.QtWidgets import QBoxLayout, QSpinBox

from desktop.tools.shell.settings import SHELL_SECTION
from desktop.tools.shell.toolbox import ShellToolbox
from desktop.ui.pages.base import Page, create_card, create_field, create_list, create_list_entry, create_section
from desktop.ui.widgets.controls import STRETCH, Button, Label, LayoutItem, create_check_box, create_column, create_row
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import scale_pixels

_INTRODUCTION = (
    "Sayso first runs a command on a sealed-off copy of your files (a sandbox), with no internet. "
    "You approve the changes that it made, and can undo them."
)
_NETWORK_WARNING = (
    "Each one asks first. It can send what is in your allowed folders anywhere, and that cannot be undone."
)
_NO_SANDBOX_WARNING = (
    "Each one asks first. It can read, change and send anything that you can, and Sayso cannot undo it."
)


class ShellPage(Page):
    async def load_content(self) -> None:
        await self._probe_and_render(force_probe=False)

    async def _probe_and_render(self, force_probe: bool) -> None:
        heading = ("Shell", _INTRODUCTION)
        self.set_content(create_section(*heading), create_list([create_list_entry("terminal", "Trying the sandbox…")]))
        sandbox_error = await (await self.assistant.get_toolbox(ShellToolbox)).get_sandbox_error(force_probe)
        retry_button = Button("Check again", lambda: spawn_task(self._probe_and_render(force_probe=True), self))
        if sandbox_error:
            status_entry = create_list_entry(
                "warning",
                "Commands cannot be tried out safely on this computer",
                sandbox_error,
                Label("Off", "pill-error"),
                retry_button,
            )
        else:
            detail = "A command sees programs and the folders that you allowed, but no keys or passwords."
            status_entry = create_list_entry(
                "shield", "The sandbox works", detail, Label("On", "pill-good"), retry_button
            )
        self.set_content(
            create_section(*heading),
            create_list([status_entry]),
            create_section("Commands that cannot be undone"),
            create_card(
                self._create_switch(
                    "network", "Allow commands with network", _NETWORK_WARNING, enabled=not sandbox_error
                ),
                self._create_switch("unsandboxed", "Allow commands with no sandbox", _NO_SANDBOX_WARNING),
            ),
            create_section("Limits", "A command that goes past a limit is ended."),
            create_row(
                self._create_number_field("timeout", "Time for one command", " s"),
                self._create_number_field("disk_mb", "Disk space for one trial run", " MB"),
                STRETCH,
                spacing=24,
            ),
        )

    def _create_switch(self, key: str, name: str, warning_text: str, enabled: bool = True) -> LayoutItem:
        async def save_option(is_checked: bool) -> None:
            if not await self.save_settings({("shell", key): is_checked}):
                await self.load_content()

        check_box = create_check_box(name, getattr(self.settings.get_section(SHELL_SECTION), key), save_option)
        check_box.setEnabled(enabled)
        check_box.setAccessibleDescription(warning_text)
        return create_column(
            check_box,
            create_column(Label(warning_text, "meta", wrap=True), margins=(scale_pixels(24), 0, 0, 0)),
            spacing=2,
        )

    def _create_number_field(self, key: str, name: str, unit: str) -> QBoxLayout:
        spin_box = QSpinBox(minimum=1, maximum=1_000_000, suffix=unit)
        spin_box.setAccessibleName(name)
        spin_box.setValue(min(getattr(self.settings.get_section(SHELL_SECTION), key), spin_box.maximum()))
        spin_box.editingFinished.connect(lambda: self.save_settings({("shell", key): spin_box.value()}))
        return create_field(name.partition(" for ")[0], spin_box)

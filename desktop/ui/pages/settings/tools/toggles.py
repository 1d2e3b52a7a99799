"""The check box that enables or disables one tool."""

from PySide6.QtWidgets import QCheckBox

from desktop.ui.pages.base import Page
from desktop.ui.pages.settings_writer import set_membership
from desktop.ui.widgets.controls import create_check_box


def create_tool_switch(page: Page, label: str, tool_name: str) -> QCheckBox:
    """Return a check box that adds `tool_name` to the `tools_off` setting when cleared, and removes it when checked."""

    def save_state(is_enabled: bool) -> None:
        page.save_settings(
            lambda settings: {("tools_off",): set_membership(settings.tools_off, tool_name, not is_enabled) or None}
        )

    return create_check_box(label, tool_name not in page.settings.tools_off, save_state)

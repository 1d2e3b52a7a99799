"""The Shortcuts page, which lists the keyboard shortcuts."""

from PySide6.QtGui import QKeySequence

from desktop.ui.pages.base import Page, create_list, create_section
from desktop.ui.widgets.controls import STRETCH, Label, create_row
from desktop.ui.widgets.keymap import SHORTCUTS, WIDGET_SHORTCUTS


class ShortcutsPage(Page):
    async def load_content(self) -> None:
        window_shortcuts = {
            action_name: QKeySequence(key).toString(QKeySequence.SequenceFormat.NativeText)
            for action_name, (key, *_) in SHORTCUTS.items()
        }
        rows = [
            create_row(Label(action_name), STRETCH, Label(key, "pill"), margins=(14, 7, 12, 7))
            for action_name, key in (WIDGET_SHORTCUTS | window_shortcuts).items()
        ]
        description = "No shortcut approves a card: go to it, Tab to Approve, and press Enter."
        self.set_content(create_section("Keyboard shortcuts", description), create_list(rows))

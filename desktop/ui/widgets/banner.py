"""A banner above the composer that shows one message or question."""

import asyncio
from functools import partial
from itertools import pairwise

from PySide6.QtWidgets import QWidget

from desktop.ui.widgets.accessibility import announce_to_screen_reader
from desktop.ui.widgets.controls import Button, Frame, Icon, Label, clear_layout, create_row, populate_layout


class Banner(Frame):
    """Shows one prompt at a time. Its buttons follow `next_focus_widget` in the tab order."""

    def __init__(self, next_focus_widget: QWidget) -> None:
        super().__init__("warning")
        self._next_focus_widget = next_focus_widget
        self._layout = create_row(margins=(14, 8, 8, 8))
        self.setLayout(self._layout)
        self._choice_future: asyncio.Future[str] | None = None
        self.hide()

    def show_prompt(self, text: str, *choices: str) -> asyncio.Future[str]:
        """Show `text` with a button for each of `choices`.

        The returned future resolves to the selected choice, or to "" if the banner is dismissed or replaced.
        """
        self.dismiss_prompt()
        self._choice_future = asyncio.get_event_loop().create_future()
        buttons = [Button(choice, partial(self.dismiss_prompt, choice)) for choice in choices]
        close_button = Button("Dismiss", self.dismiss_prompt, "icon", icon="close")
        populate_layout(self._layout, [Icon("info", "pending"), Label(text, wrap=True), *buttons, close_button])
        self._layout.setStretch(1, 1)
        # Qt appends new buttons to the tab order, where Shift+Tab from `_next_focus_widget` would not reach them.
        for first_widget, second_widget in pairwise(
            [self._next_focus_widget, *buttons, close_button, self._next_focus_widget]
        ):
            self.setTabOrder(first_widget, second_widget)
        self.show()
        announce_to_screen_reader(self, text)
        return self._choice_future

    def dismiss_prompt(self, choice: str = "") -> None:
        if self._choice_future and not self._choice_future.done():
            self._choice_future.set_result(choice)
        self.hide()
        clear_layout(self._layout)

"""The table of all keyboard shortcuts. The shortcut list shows the first key sequence of each action."""

from collections.abc import Mapping
from functools import partial

from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QWidget

from desktop.ui.widgets.controls import Handler, call_handler

SHORTCUTS = {
    "New chat": ("Ctrl+N",),
    "Search chats, files and mail": ("Ctrl+K",),
    "Find in this chat": ("Ctrl+F",),
    "Go to the message box": ("Ctrl+L",),
    "Go to the waiting card": ("Ctrl+J",),
    "Attach files": ("Ctrl+O",),
    "Choose a model": ("Ctrl+Shift+M",),
    "Show or hide the sidebar": ("Ctrl+B",),
    "Settings": ("Ctrl+,",),
    "Larger text": ("Ctrl++", "Ctrl+="),
    "Smaller text": ("Ctrl+-",),
    "Usual text size": ("Ctrl+0",),
    "These shortcuts": ("Ctrl+/", "F1"),
    "Close the window": ("Ctrl+W",),
    "Quit": ("Ctrl+Q",),
}

# These shortcuts are handled by the focused widget.
WIDGET_SHORTCUTS = {
    "Send": "Enter",
    "New line": "Shift+Enter",
    "Stop": "Esc",
    "Scroll the chat up": "PgUp",
    "Scroll the chat down": "PgDown",
    "Rename the chosen chat": "F2",
    "Move the chosen chat to the bin": "Delete",
}


def bind_shortcuts(window: QWidget, handlers: Mapping[str, Handler]) -> None:
    """Bind each handler in `handlers` to the keys that SHORTCUTS lists under the same action name."""
    for action_name, handler in handlers.items():
        shortcut = QShortcut(window)
        shortcut.setKeys([QKeySequence(key) for key in SHORTCUTS[action_name]])
        shortcut.activated.connect(partial(call_handler, handler))

"""The small window that `sayso ask` opens."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QCloseEvent, QKeyEvent
from PySide6.QtWidgets import QWidget

from desktop.agent.messages import UserMessage
from desktop.application.assistant import Assistant
from desktop.ui.chat.pane import ChatPane
from desktop.ui.widgets.controls import STRETCH, Button, Handler, Label, create_column, create_row
from desktop.ui.widgets.keymap import bind_shortcuts
from desktop.ui.widgets.theme import scale_pixels


class QuickAskWindow(QWidget):
    """A chat pane without a sidebar. Its chats are stored and approved like those of the main window."""

    closed = Signal()
    chat_requested = Signal(str)
    draft_transferred = Signal(UserMessage)  # the unsent draft, for the main window's composer

    def __init__(self, assistant: Assistant) -> None:
        super().__init__()
        self.setWindowTitle("Ask Sayso")
        self.setObjectName("canvas")
        self.chat_pane = ChatPane(assistant, draft_name="quick")
        open_in_main_button = Button("Open in the main window", self._open_in_main_window, role="small", icon="link")
        self.setLayout(
            create_column(
                create_row(Label("Quick ask", "title"), STRETCH, open_in_main_button, margins=(24, 10, 16, 4)),
                self.chat_pane,
                spacing=0,
            )
        )
        self.resize(scale_pixels(640), scale_pixels(440))
        handlers: dict[str, Handler] = {
            "New chat": self.start_new_chat,
            "Find in this chat": self.chat_pane.find_bar.open_search,
            "Go to the message box": self.chat_pane.setFocus,
            "Go to the waiting card": self.chat_pane.focus_approval_card,
            "Attach files": self.chat_pane.composer.attach_button.click,
            "Choose a model": self.chat_pane.composer.model_button.click,
            "Close the window": self.close,
        }
        bind_shortcuts(self, handlers)

    def start_new_chat(self) -> None:
        self.chat_pane.open_chat()
        self.show()
        self.raise_()
        self.activateWindow()
        self.chat_pane.setFocus()

    def _open_in_main_window(self) -> None:
        self.chat_requested.emit(self.chat_pane.session.id if self.chat_pane.timeline.message_count else "")
        self.draft_transferred.emit(self.chat_pane.composer.message)
        self.chat_pane.composer.show_message(UserMessage(""))
        self.close()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.close()

    def closeEvent(self, event: QCloseEvent) -> None:
        self.closed.emit()

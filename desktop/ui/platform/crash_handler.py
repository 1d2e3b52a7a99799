"""Handles uncaught exceptions: each is logged and shown in a dialog, and the application keeps running."""

import asyncio
import logging
import sys
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QDialog

from desktop.application.errors import StoreError
from desktop.common import log
from desktop.ui.widgets.controls import STRETCH, Button, Label, create_column, create_row
from desktop.ui.widgets.theme import scale_pixels

_open_dialogs: set[QDialog] = set()


def install_exception_handlers(loop: asyncio.AbstractEventLoop) -> None:
    def handle_loop_exception(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if error := context.get("exception"):
            report_exception(error)

    sys.excepthook = lambda error_type, error, traceback: report_exception(error)
    loop.set_exception_handler(handle_loop_exception)


def report_exception(error: BaseException) -> None:
    """Log `error`, and show it in a dialog unless an error dialog is already open."""
    logging.getLogger(__name__).error("An unexpected error", exc_info=error)
    if not any(window.objectName() == "problem" and window.isVisible() for window in QApplication.topLevelWidgets()):
        text = (
            f"{type(error).__name__}: {str(error)[:300]}\n\nYour chats are saved. "
            f"The details are in {log.get_log_path()}."
        )
        create_error_dialog(str(error) if isinstance(error, StoreError) else text).open()


def create_error_dialog(text: str) -> QDialog:
    dialog = QDialog(QApplication.activeWindow())
    dialog.setObjectName("problem")
    dialog.setWindowTitle("Sayso")
    dialog.setMinimumWidth(scale_pixels(440))
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    button_row = create_row(STRETCH, Button("Close", dialog.accept, "primary"))
    dialog.setLayout(
        create_column(
            Label("Something went wrong", "title"), Label(text, wrap=True), button_row, spacing=12, margins=20
        )
    )
    _open_dialogs.add(dialog)  # a dialog without a parent would otherwise be garbage-collected
    dialog.finished.connect(lambda: _open_dialogs.discard(dialog))
    return dialog

"""Handing a file to the desktop: its default application, or the file manager."""

import os
import sys

from PySide6.QtCore import QProcess, QUrl
from PySide6.QtGui import QCursor, QDesktopServices
from PySide6.QtWidgets import QToolTip

from desktop.agent.approval.previews import escape_single_line
from desktop.application.files import LocatedFile, is_safe_to_open
from desktop.common.threads import run_in_thread
from desktop.ui.widgets.controls import Button, Handler, format_tooltip


async def open_file(path: str) -> None:
    if not await run_in_thread(is_safe_to_open, path):
        _show_failure("Not opened: this file has moved, or it is a program. Use Show in folder.")
    elif not QDesktopServices.openUrl(QUrl.fromLocalFile(path)):
        _show_failure("No app on this computer opens this kind of file. Use Preview.")


async def show_in_file_manager(path: str) -> None:
    if sys.platform == "darwin":  # opening the parent directory would launch it if it is an application bundle
        QProcess.startDetached("/usr/bin/open", ["-R", path])
    elif await run_in_thread(os.path.isdir, directory := os.path.dirname(path)):
        QDesktopServices.openUrl(QUrl.fromLocalFile(directory))
    else:
        _show_failure("That folder is no longer there.")


def _show_failure(text: str) -> None:
    QToolTip.showText(QCursor.pos(), format_tooltip(text))


def create_file_buttons(file: LocatedFile, on_preview: Handler | None, *, shows_text: bool = True) -> list[Button]:
    """Create the Preview, Open and Show in folder buttons that apply to `file`."""
    entries: list[tuple[str, str, Handler | None]] = [
        ("Preview", "search", None if file.is_directory else on_preview),
        ("Open", "link", (lambda: open_file(file.path)) if file.is_openable else None),
        ("Show in folder", "folder", lambda: show_in_file_manager(file.path)),
    ]
    buttons = [
        Button(name, handler, "small") if shows_text else Button(name, handler, "small", icon, text="")
        for name, icon, handler in entries
        if handler
    ]
    for button in buttons:
        button.setAccessibleDescription(escape_single_line(file.display_path))
    return buttons

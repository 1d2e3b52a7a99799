"""The entry point of the graphical application."""

import asyncio
import builtins
import gc
import sys
from contextlib import suppress

from desktop import get_resource_path
from desktop.common import log
from desktop.ui.platform import qt_check


def main(quick_ask: bool = False) -> int:
    """Run the application and return its exit status. `quick_ask` opens the quick-ask window first."""
    if error_message := qt_check.describe_missing_libraries():
        print(error_message, file=sys.stderr)
        return 1
    gc.disable()  # QtEventLoop runs the collector instead, and the imports below create no garbage
    sys.setswitchinterval(0.001)  # limits how long a busy worker thread can block the UI thread
    original_import = builtins.__import__
    from PySide6.QtGui import QIcon
    from PySide6.QtWidgets import QApplication

    # WORKAROUND: PySide6 replaces __import__ to support `from __feature__`, which is unused and slows every import.
    builtins.__import__ = original_import

    from desktop.application.assistant import Assistant
    from desktop.application.errors import StoreError
    from desktop.application.ui_state import UiState
    from desktop.common.directories import get_app_directories
    from desktop.settings.file import SettingsError
    from desktop.ui.platform import crash_handler
    from desktop.ui.platform.event_loop import QtEventLoop
    from desktop.ui.platform.single_instance import SingleInstanceGuard
    from desktop.ui.widgets.theme import theme
    from desktop.ui.windows.lifecycle import ApplicationController

    log.configure_logging()
    app = QApplication.instance() or QApplication(sys.argv[:1])
    assert isinstance(app, QApplication)
    app.setApplicationName("Sayso")
    app.setDesktopFileName("sayso")
    app.setWindowIcon(QIcon(str(get_resource_path("sayso.svg"))))
    app.setQuitOnLastWindowClosed(False)
    instance_guard = SingleInstanceGuard(get_app_directories()[1])
    command = "ask" if quick_ask else "show"
    if instance_guard.forward_to_running_instance(command):
        return 0

    try:
        assistant = Assistant()
    except StoreError as error:
        print(error, file=sys.stderr)
        theme.apply_theme()
        crash_handler.create_error_dialog(str(error)).exec()
        return 1
    with suppress(SettingsError):  # MainWindow.reload_settings shows the error
        assistant.settings.load_settings()
    theme.apply_theme(assistant.settings.current.theme, UiState(assistant).load_zoom())

    with QtEventLoop() as loop:
        asyncio.set_event_loop(loop)
        crash_handler.install_exception_handlers(loop)
        controller = ApplicationController(assistant, instance_guard)
        gc.freeze()
        main_task = loop.create_task(controller.run_until_quit(command))
        with suppress(RuntimeError):  # raised if the system makes Qt quit, for example at logout
            loop.run_until_complete(main_task)
        if not main_task.done():
            controller.quit_event.set()
            loop.run_until_complete(main_task)
        main_task.result()
    return 0

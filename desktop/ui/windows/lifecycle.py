"""The application's lifecycle: its windows, tray icon and background services, from startup to shutdown."""

import asyncio
import signal
from contextlib import suppress

from PySide6.QtCore import QEvent, QObject, Qt

from desktop.agent.model_info import ModelRef
from desktop.agent.session import Session
from desktop.application.assistant import Assistant
from desktop.application.status import get_chat_damage_notice, get_journal_damage_notice
from desktop.common.threads import pause_gc_for_import, run_in_thread
from desktop.ui.chat.rendering import markup
from desktop.ui.pages.settings_writer import wait_for_pending_saves
from desktop.ui.platform.single_instance import SingleInstanceGuard
from desktop.ui.platform.tray import TrayController
from desktop.ui.widgets import tasks
from desktop.ui.windows.main_window import MainWindow
from desktop.ui.windows.quick_ask import QuickAskWindow
lazy from desktop.application.scheduler import run_scheduler_loop


class ApplicationController(QObject):
    """Owns the windows and the tray icon, and runs startup and shutdown."""

    def __init__(self, assistant: Assistant, instance_guard: SingleInstanceGuard) -> None:
        super().__init__()
        self.assistant = assistant
        self.instance_guard = instance_guard
        self.main_window = MainWindow(assistant)
        self.quick_ask_window: QuickAskWindow | None = None
        self.tray: TrayController | None = None
        self.first_paint_event = asyncio.Event()
        self.quit_event = asyncio.Event()
        self.main_window.closed.connect(self._on_window_closed, Qt.ConnectionType.QueuedConnection)
        self.main_window.quit_requested.connect(self.quit_event.set)
        instance_guard.activation_requested.connect(self.handle_activation)

    async def run_until_quit(self, command: str) -> None:
        """Show the window that `command` selects, start the services, and shut down when `quit_event` is set."""
        self.main_window.reload_settings()
        if damage_notice := get_chat_damage_notice(self.assistant):
            self.main_window.chat_pane.banner.show_prompt(damage_notice)
            self.main_window.open_chat()
        self.handle_activation(command)
        (self.quick_ask_window or self.main_window).installEventFilter(self)
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(self.quit_event.set))
        tasks.spawn_task(self._start_background_services())
        await self.quit_event.wait()
        await self._shut_down()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Paint:
            watched.removeEventFilter(self)
            self.first_paint_event.set()
        return False

    async def _start_background_services(self) -> None:
        """Start the services that are deferred until the first paint, so that the user can type sooner."""
        with suppress(TimeoutError):  # a window that opens hidden or minimized is never painted
            await asyncio.wait_for(self.first_paint_event.wait(), 2)
        self.instance_guard.start_listening()
        self.tray = TrayController(self.assistant, self._is_session_visible)
        self.tray.show_requested.connect(self._raise_main_window)
        self.tray.quick_ask_requested.connect(lambda: self.handle_activation("ask"))
        self.tray.quit_requested.connect(self.quit_event.set)
        self.tray.chat_requested.connect(self._open_chat)
        import desktop.ui.chat.row_widgets  # noqa: F401  (on the UI thread, because it defines Qt classes)

        await self._warm_up()
        if damage_notice := await get_journal_damage_notice(self.assistant):
            self.main_window.chat_pane.banner.show_prompt(damage_notice)
        await run_in_thread(_preload_modules)
        tasks.spawn_task(self.assistant.start_toolboxes())
        await run_scheduler_loop(self.assistant)

    async def _warm_up(self) -> None:
        chat_pane = self.main_window.chat_pane
        provider = self.assistant.settings.current.providers.get(ModelRef.parse(chat_pane.session.model).provider)
        if provider and provider.kind == "local":  # loading takes gigabytes, so wait until the user types
            chat_pane.composer.editor.textChanged.connect(
                lambda: tasks.spawn_task(self.assistant.warm_up(chat_pane.session.model)),
                Qt.ConnectionType.SingleShotConnection,
            )
        else:
            await self.assistant.warm_up(chat_pane.session.model)

    def handle_activation(self, command: str) -> None:
        """Show the quick-ask window if `command` is "ask" and a model is set, and otherwise the main window."""
        if command != "ask" or not self.assistant.settings.current.model:
            self._raise_main_window()
            return
        if not self.quick_ask_window:
            self.quick_ask_window = QuickAskWindow(self.assistant)
            self.quick_ask_window.closed.connect(self._on_window_closed, Qt.ConnectionType.QueuedConnection)
            self.quick_ask_window.chat_requested.connect(self._open_chat)
            self.quick_ask_window.draft_transferred.connect(self.main_window.chat_pane.composer.add_message)
            self.quick_ask_window.chat_pane.page_requested.connect(self._raise_main_window)
            self.quick_ask_window.chat_pane.page_requested.connect(self.main_window.open_page)
        self.quick_ask_window.start_new_chat()

    def _raise_main_window(self) -> None:
        self.main_window.setWindowState(self.main_window.windowState() & ~Qt.WindowState.WindowMinimized)
        self.main_window.show()
        self.main_window.raise_()
        self.main_window.activateWindow()

    def _open_chat(self, chat_id: str) -> None:
        self._raise_main_window()
        self.main_window.open_chat(chat_id)

    def _is_session_visible(self, session: Session) -> bool:
        panes = [self.main_window.chat_pane, *([self.quick_ask_window.chat_pane] if self.quick_ask_window else [])]
        return any(pane.session is session and pane.isVisible() and pane.isActiveWindow() for pane in panes)

    def _on_window_closed(self) -> None:
        """Quit when the last window closes, unless there is a tray icon from which to reopen it."""
        is_any_window_visible = self.main_window.isVisible() or (
            self.quick_ask_window and self.quick_ask_window.isVisible()
        )
        if not is_any_window_visible and not (self.tray and self.tray.icon.isVisible() and self.tray.is_available):
            self.quit_event.set()

    async def _shut_down(self) -> None:
        self.main_window.hide()
        if self.quick_ask_window:
            self.quick_ask_window.hide()
        await wait_for_pending_saves(self.assistant.settings)  # hiding a page can queue its last save
        await tasks.cancel_all_tasks()
        # Suspend before detaching the listeners, which remove a queued message from its chat's draft.
        await self.assistant.suspend_sessions()
        self.main_window.detach_listeners()
        if self.quick_ask_window:
            self.quick_ask_window.chat_pane.detach_listeners()
        await tasks.cancel_all_tasks()
        await self.assistant.close()
        self.instance_guard.release_lock()


def _preload_modules() -> None:
    with pause_gc_for_import():
        import desktop.application.scheduler  # noqa: F401

        markup.preload_parser()

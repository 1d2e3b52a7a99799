"""The tray icon, and notifications about chats that the user is not currently viewing."""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QApplication, QMenu, QSystemTrayIcon

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.events import ApprovalRequested, Event, MessageAdded, TurnFinished
from desktop.agent.messages import ApprovalDecision, UserMessage
from desktop.agent.session import Session
from desktop.application.assistant import Assistant
from desktop.application.chats.service import ChatService
from desktop.ui.widgets.tasks import spawn_task

LONG_TURN_SECONDS = 15  # a successful turn that is shorter than this causes no notification
MAX_VISIBLE_NOTIFICATIONS = 10
# Some notification servers interpret markup, and a title may contain a file name.
_MARKUP_ESCAPE_TABLE = str.maketrans("<>&", "‹›＆")


class TrayController(QObject):
    """Notifies the user of approval requests and finished turns, unless `is_session_visible(session)` is True."""

    show_requested = Signal()
    quick_ask_requested = Signal()
    quit_requested = Signal()
    chat_requested = Signal(str)

    def __init__(self, assistant: Assistant, is_session_visible: Callable[[Session], bool]) -> None:
        super().__init__()
        self.assistant = assistant
        self._is_session_visible = is_session_visible
        self._turn_start_times: dict[str, float] = {}
        self._notified_chat_id = ""  # the chat of the tray's latest notification
        self._notification_tasks: dict[str, asyncio.Task[None]] = {}  # by chat id
        self.icon = QSystemTrayIcon(QApplication.windowIcon(), self, toolTip="Sayso")
        self._menu = QMenu()
        for name, signal in (
            ("Open Sayso", self.show_requested),
            ("Quick ask", self.quick_ask_requested),
            ("Quit", self.quit_requested),
        ):
            self._menu.addAction(name).triggered.connect(signal)
        self.icon.setContextMenu(self._menu)
        self.icon.activated.connect(self._on_activated)
        # Clicking a notification only opens its chat. It never approves a request.
        self.icon.messageClicked.connect(lambda: self.chat_requested.emit(self._notified_chat_id))
        if self.is_available:
            self.icon.show()
        assistant.listeners.append(self._on_event)

    @property
    def is_available(self) -> bool:
        return QSystemTrayIcon.isSystemTrayAvailable()

    def _on_activated(self, reason: QSystemTrayIcon.ActivationReason) -> None:
        if reason == QSystemTrayIcon.ActivationReason.Trigger:
            self.show_requested.emit()

    def _on_event(self, session: Session, event: Event) -> None:
        if isinstance(event, MessageAdded) and isinstance(event.message, UserMessage):
            self._turn_start_times.setdefault(session.id, time.monotonic())
        elif isinstance(event, MessageAdded) and isinstance(event.message, ApprovalDecision):
            self._cancel_notification(session.id)
        elif isinstance(event, ApprovalRequested) and not event.request.countdown_seconds:
            self._notify_user(session, f"Needs your approval: {event.request.title}")
        elif isinstance(event, TurnFinished):
            self._cancel_notification(session.id)
            duration_seconds = time.monotonic() - self._turn_start_times.pop(session.id, time.monotonic())
            if event.reason == "error" or (event.reason != "stopped" and duration_seconds >= LONG_TURN_SECONDS):
                self._notify_user(session, "Finished." if event.reason == "answer" else "It could not finish.")

    def _notify_user(self, session: Session, text: str) -> None:
        if self._is_session_visible(session) or not (chat := ChatService(self.assistant).get_chat(session.id)):
            return
        self._cancel_notification(chat.id)
        title = escape_single_line(chat.title).translate(_MARKUP_ESCAPE_TABLE)
        self._notification_tasks[chat.id] = spawn_task(
            self._show_notification(chat.id, title, text.translate(_MARKUP_ESCAPE_TABLE)), self
        )
        if len(self._notification_tasks) > MAX_VISIBLE_NOTIFICATIONS:
            self._cancel_notification(next(iter(self._notification_tasks)))
        for window in QApplication.topLevelWidgets():
            if window.isVisible():
                QApplication.alert(window)

    async def _show_notification(self, chat_id: str, title: str, text: str) -> None:
        if sys.platform == "linux":
            # Imported here, because its D-Bus library is installed only on Linux.
            from desktop.ui.platform.notifications import NoNotificationServiceError, show_notification

            with suppress(NoNotificationServiceError):
                if await show_notification(title, text):
                    self.chat_requested.emit(chat_id)
                return
        if self.icon.isVisible():
            self._notified_chat_id = chat_id
            self.icon.showMessage(title, text)

    def _cancel_notification(self, chat_id: str) -> None:
        if task := self._notification_tasks.pop(chat_id, None):
            task.cancel()

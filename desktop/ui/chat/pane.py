"""The chat pane, which combines the transcript and the composer and handles their actions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QKeyEvent
from PySide6.QtWidgets import QStackedLayout, QWidget

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.events import ApprovalRequested, Event, MessageAdded, TurnFinished
from desktop.agent.messages import ApprovalDecision, Reply, ToolResult, UserMessage, UserNotice
from desktop.agent.session import UNFINISHED_TURN_NOTICE, ChatError, Session
from desktop.application.assistant import Assistant
from desktop.application.chats.drafts import DraftStore
from desktop.application.chats.model_selection import save_default_model, select_model
from desktop.application.chats.options import list_suggestions
from desktop.application.chats.service import ChatService
from desktop.application.chats.undo import UndoService
from desktop.application.errors import StoreError
from desktop.application.files import FileService
from desktop.settings.file import SettingsError
from desktop.ui.chat.branches import BranchController
from desktop.ui.chat.composer import menus
from desktop.ui.chat.composer.editor import is_attachable
from desktop.ui.chat.composer.widget import Composer
from desktop.ui.chat.empty_state import EmptyChatView
from desktop.ui.chat.find_bar import FindBar
from desktop.ui.chat.rendering.row_widget import RowWidget
from desktop.ui.chat.timeline.model import Timeline
from desktop.ui.chat.timeline.rows import ApprovalRow, DecisionRow, TranscriptRow, get_searchable_text
from desktop.ui.chat.transcript.view import TranscriptView
from desktop.ui.widgets.accessibility import announce_to_screen_reader
from desktop.ui.widgets.banner import Banner
from desktop.ui.widgets.controls import CenteredColumn, Frame, Label, create_column
from desktop.ui.widgets.debounce import CoalescingTimer
from desktop.ui.widgets.tasks import spawn_task
lazy from desktop.ui.chat.row_widgets import create_row_widget
lazy from desktop.ui.preview.file_actions import show_in_file_manager
lazy from desktop.ui.preview.file_chips import preview_file

SEND_HINT = "Sending a message sets the card aside. Only Approve approves it."


class ChatPane(QWidget):
    """Shows one chat at a time. It implements `TranscriptActions` and `BranchHost`."""

    page_requested = Signal(str)

    def __init__(self, assistant: Assistant, draft_name: str = "new") -> None:
        super().__init__()
        self.setAcceptDrops(True)
        self.assistant = assistant
        self.file_service = FileService(assistant)
        self.drafts = DraftStore(assistant, draft_name)
        self.timeline = self._open_timeline(assistant.open_session())
        # Running chats that are not shown keep their timelines, and so their check box states and live output.
        self._background_timelines: dict[str, Timeline] = {}
        self.transcript = TranscriptView(self, self.create_row_widget)
        self.composer = Composer(assistant)
        self.branches = BranchController(self)
        self.banner = Banner(self.composer.editor)
        self.find_bar = FindBar(self.transcript)
        self.empty_view = EmptyChatView(self._insert_suggestion)
        self.stack = QStackedLayout()
        self.stack.addWidget(self.empty_view)
        self.stack.addWidget(self.transcript)
        self.send_hint_label = Label(role="meta", wrap=True)
        composer_frame = Frame(layout=create_column(self.banner, self.send_hint_label, self.composer))
        composer_column = CenteredColumn(composer_frame, top=0, bottom=20)
        self.setLayout(create_column(self.find_bar, self.stack, composer_column, spacing=0))
        self.find_bar.hide()
        self.setFocusProxy(self.composer.editor)

        self._draft_save_timer = CoalescingTimer(self, 400, self._save_draft)
        self._undo_state_timer = CoalescingTimer(self, 30, lambda: spawn_task(self.show_undo_states(), self))
        self.composer.submitted.connect(self._submit_message)
        self.composer.stop_button.clicked.connect(lambda: self.session.stop_turn())
        self.composer.attach_button.clicked.connect(lambda: menus.show_attachment_dialog(self.composer))
        self.composer.resources_button.clicked.connect(lambda: menus.show_resource_picker(self.composer))
        self.composer.model_button.clicked.connect(lambda: self.apply_remedy("model"))
        self.composer.options_button.clicked.connect(
            lambda: menus.show_options_menu(self.composer, self.session.model, partial(self.page_requested.emit, "Web"))
        )
        self.composer.editor.slash_typed.connect(lambda: menus.show_command_picker(self.composer))
        self.composer.editor.page_scroll_requested.connect(self.transcript.scroll_by_pages)
        self.composer.changed.connect(self._draft_save_timer.schedule_call)
        assistant.listeners.append(self._on_event)
        self._show_chat()

    @property
    def session(self) -> Session:
        return self.timeline.session

    def detach_listeners(self) -> None:
        """Save the pending draft, unsubscribe from the assistant and release all sessions."""
        self._draft_save_timer.flush_pending()
        self._undo_state_timer.stop()
        self.assistant.listeners.remove(self._on_event)
        for timeline in {self.timeline, *self._background_timelines.values()}:
            self._close_timeline(timeline)

    def _open_timeline(self, session: Session) -> Timeline:
        self.assistant.retain_session(session)
        return Timeline(session)

    def _close_timeline(self, timeline: Timeline) -> None:
        timeline.close()
        self.assistant.release_session(timeline.session)

    # Opening chats

    def open_chat(self, chat_id: str = "") -> None:
        """Show the chat `chat_id`, or a new chat if `chat_id` is empty."""
        self._draft_save_timer.flush_pending()
        previous_timeline = self.timeline
        session = self.assistant.open_session(chat_id or None)
        if session is not previous_timeline.session:
            self.branches.suspend_edit()
            previous_timeline.on_change = lambda: None
            self._background_timelines[previous_timeline.session.id] = previous_timeline
            self.timeline = (
                self._background_timelines.pop(session.id)
                if session.id in self._background_timelines
                else self._open_timeline(session)
            )
            for timeline in list(self._background_timelines.values()):
                if not timeline.session.is_running:
                    self._close_timeline(self._background_timelines.pop(timeline.session.id))
            self._show_chat()
        self.sync_with_store()

    def sync_with_store(self) -> None:
        """Load messages that another process has added, and restore a turn that a crash interrupted."""
        session = self.assistant.open_session(self.session.id)
        if self.timeline.message_count != len(session.history.messages):
            self.reload_transcript()
        try:
            if session.restore_pending_turn() and not self.timeline.ends_with(UNFINISHED_TURN_NOTICE):
                self.timeline.add_notice(UNFINISHED_TURN_NOTICE)
        except ChatError as error:
            self.banner.show_prompt(str(error))
        self.show_state()
        self._undo_state_timer.schedule_call()

    def reload_transcript(self) -> None:
        self.timeline.rebuild_rows()
        self._show_rows()

    def _show_chat(self) -> None:
        self.banner.dismiss_prompt()
        self.find_bar.hide()
        self.transcript.highlight_text("")
        self.composer.show_message(self.drafts.load_draft(self.session))
        self.branches.resume_edit()
        self._show_rows()

    def _show_rows(self) -> None:
        self.timeline.on_change = self.transcript.frame_timer.schedule_call
        self.timeline.versions = self.branches.service.get_versions()
        self.transcript.selection.clear_selection()
        self.show_state()
        self.transcript.scroll_to_bottom()
        self.composer.meter.show_chat(self.session)
        if self.timeline.message_count:
            self._undo_state_timer.schedule_call()
            spawn_task(self._load_message_times(self.timeline), self)

    async def _load_message_times(self, timeline: Timeline) -> None:
        with suppress(StoreError):  # The replies are then shown without their times.
            timeline.show_message_times(await ChatService(self.assistant).load_message_times(timeline.session.id))

    def show_state(self) -> None:
        """Update the visible view and the composer from the state of the session."""
        session = self.session
        self.stack.setCurrentWidget(self.transcript if self.timeline.message_count else self.empty_view)
        if session.pending_approvals:
            placeholder = "Reply, or tell Sayso what to change…"
        elif self.timeline.message_count:
            placeholder = "Reply…"
        else:
            placeholder = "Ask Sayso…"
            self.empty_view.show_suggestions(list_suggestions(self.assistant.settings.current))
        self.send_hint_label.show_message(SEND_HINT if session.pending_approvals else "")
        self.composer.show_state(session.model, session.is_running, placeholder)

    async def show_search_hit(self, message_id: int, text: str) -> None:
        """Switch to the branch that contains `message_id`, and scroll to and highlight `text` in that message."""
        message_index = await self.branches.navigate_to_message(message_id)
        if message_index is None:
            return
        # A decided card has the index of the reply that made its calls, which precedes the decision's index.
        all_rows = self.timeline.get_rows()
        row_index = max((row.message_index for row in all_rows if row.message_index <= message_index), default=0)
        rows = [row for row in all_rows if row.message_index == row_index]
        for row in rows:
            if isinstance(row, DecisionRow):
                row.is_expanded = row.is_stale = True
        self.transcript.highlight_text(text)
        if rows:
            folded_text = text.casefold()
            matching_row = next((row for row in rows if folded_text in get_searchable_text(row).casefold()), rows[0])
            self.transcript.reveal_text(matching_row, folded_text)

    def focus_approval_card(self) -> None:
        if approval_rows := self.timeline.approval_rows:
            self.transcript.focus_row(approval_rows[0])
            if len(approval_rows) == 1:
                self.transcript.scroll_to_bottom()  # This makes the card's buttons visible too.

    # Sending messages

    def _insert_suggestion(self, text: str) -> None:
        self.composer.editor.setFocus()
        self.composer.editor.insertPlainText(text)

    def _save_draft(self) -> None:
        self.drafts.save_draft(
            self.session,
            self.branches.active_edit.unsent_message if self.branches.active_edit else self.composer.message,
        )

    def _submit_message(self) -> None:
        is_new_chat = not self.timeline.message_count
        if self.branches.active_edit:
            spawn_task(self.branches.send_edited_message(), self)
        elif self.send_message(self.composer.message):
            self.composer.show_message(UserMessage(""))
            if is_new_chat:
                self.drafts.clear_new_chat_draft()

    def send_message(self, message: UserMessage) -> bool:
        """Send `message`, first recording any unsaved edits on approval cards. Return whether it was accepted."""

        def send_with_edits() -> None:
            for row in self.timeline.approval_rows:
                if row.edited_item_index is not None and (values := row.get_unsaved_edits()):
                    self.session.record_edit(
                        row.approval_event.request.items[row.edited_item_index].call_ids[-1], values
                    )
            self.session.send_message(message)

        is_sent = self._try_start_turn(send_with_edits)
        self.transcript.is_auto_scrolling = True
        self.transcript.frame_timer.schedule_call()
        return is_sent

    def _try_start_turn(self, start_turn: Callable[[], None]) -> bool:
        """Call `start_turn` and return True. If it fails, show the error in the banner and return False."""
        try:
            start_turn()
        except (ChatError, StoreError) as error:
            self.banner.show_prompt(str(error))
            return False
        if self.timeline.message_count != len(self.session.history.messages):
            self.reload_transcript()
        self.timeline.invalidate_row()
        self.show_state()
        return True

    def _on_event(self, session: Session, event: Event) -> None:
        if session is not self.session:
            if (
                isinstance(event, MessageAdded)
                and isinstance(event.message, UserMessage)
                and session.id in self._background_timelines
            ):
                self.drafts.save_draft(session)
            return
        match event:
            case MessageAdded(Reply()):
                self.composer.meter.show_chat(session)
            case MessageAdded(ToolResult() | ApprovalDecision()):
                self._undo_state_timer.schedule_call()
                if self.send_hint_label.text():
                    self.show_state()
            case MessageAdded(UserMessage()):
                self._draft_save_timer.schedule_call()
                self.stack.setCurrentWidget(self.transcript)
            case MessageAdded(UserNotice(is_error=True) as notice):
                announce_to_screen_reader(self, notice.text)
            case ApprovalRequested():
                announce_to_screen_reader(self, f"Needs your approval: {event.request.title}")
                self.show_state()
            case TurnFinished():
                announce_to_screen_reader(self, "Sayso has finished.")
                self._undo_state_timer.schedule_call()
                self.show_state()

    # The TranscriptActions protocol

    def create_row_widget(self, row: TranscriptRow) -> RowWidget:
        return create_row_widget(row, self)  # The lazy import defers the widget modules until after the first paint.

    async def preview_path(self, raw_path: str) -> None:
        """Preview the file that a link in a reply names, or show a directory in the file manager."""
        match await self.file_service.locate_files([raw_path]):
            case [file] if file.is_directory:
                await show_in_file_manager(file.path)
            case [file]:
                preview_file(self, self.file_service, file)
            case _:
                self.banner.show_prompt(f"{escape_single_line(raw_path)} is not there, or it is protected.")

    def update_layout(self) -> None:
        self.transcript.update_layout()

    def stop_auto_scroll(self) -> None:
        self.transcript.is_auto_scrolling = False

    def scroll_up_to(self, widget: QWidget) -> None:
        self.transcript.scroll_up_to(widget)

    def respond_to_approval(self, row: ApprovalRow, response: ApprovalResponse) -> None:
        if not row.approval_event.response.done():
            # An edit keeps the focus: it may be rejected, and a correction sent as a message would close the card.
            if response.action != "edit":
                self.composer.editor.setFocus()
            row.approval_event.response.set_result(response)
            self.transcript.is_auto_scrolling = True

    def record_ticks(self, row: ApprovalRow) -> None:
        """Store the check box states of a pending approval, so that they survive a restart."""
        if row.approval_event in self.session.pending_approvals and not (
            row.approval_event.response.done() or row.approval_event.request.countdown_seconds
        ):
            with suppress(StoreError):  # The states remain on screen, and approving reports the storage error.
                row.record_ticks(self.session.history)

    def apply_remedy(self, remedy: str) -> None:
        """Perform the action that the `remedy` of a `UserNotice` names."""
        if remedy in ("continue", "retry"):
            self._try_start_turn(self.session.resume_turn)
        elif remedy == "model":
            self._pick_model(self.composer.model_button, self._use_model)
        else:
            self.page_requested.emit("Mail" if remedy == "mail" else "Providers")

    def _pick_model(self, anchor_widget: QWidget, on_selected: Callable[[str], object]) -> None:
        menus.pick_model(
            self.assistant,
            anchor_widget,
            self.session.model,
            on_selected=on_selected,
            on_manage_providers=partial(self.page_requested.emit, "Providers"),
        )

    def _use_model(self, model_name: str) -> None:
        select_model(self.assistant, self.session, model_name)
        spawn_task(self._save_default_model(model_name), self)
        self.show_state()
        self.composer.meter.show_chat(self.session)
        spawn_task(self.assistant.warm_up(model_name))

    async def _save_default_model(self, model_name: str) -> None:
        try:
            await save_default_model(self.assistant, model_name)
        except (SettingsError, OSError) as error:
            self.banner.show_prompt(str(error))

    def edit_message(self, message_index: int) -> None:
        self.branches.edit_message(message_index)

    def retry_turn(self, message_index: int, anchor_widget: QWidget) -> None:
        """Open the model picker at `anchor_widget`, and resend the turn's user message to the selected model."""
        start_index, user_message = self.branches.find_turn_start(message_index)
        self._pick_model(
            anchor_widget,
            partial(
                self.branches.send_replacement, start_index, UserMessage(user_message.text, user_message.attachments)
            ),
        )

    async def switch_version(self, message_index: int, offset: int) -> None:
        await self.branches.switch_version(message_index, offset)

    # Undo

    @property
    def _undo_service(self) -> UndoService:
        return UndoService(self.assistant, self.session.id)

    async def report_undo(self, conflicts: Sequence[str]) -> None:
        if conflicts:
            self.banner.show_prompt(
                "Not everything could be taken back. " + " ".join(map(escape_single_line, conflicts[:4]))
            )
        await self.show_undo_states()

    async def undo_card(self, row: DecisionRow) -> None:
        row.undo_state = "busy"
        self.timeline.invalidate_row(row)
        call_ids = {tool_row.call.id for tool_row in row.tool_rows}
        row.conflicts = await self._undo_service.undo_calls(self.session.history.messages, call_ids)
        row.undo_state = ""
        self.timeline.invalidate_row(row)
        await self.show_undo_states()

    async def redo_card(self, row: DecisionRow) -> None:
        row.undo_state = "busy"
        self.timeline.invalidate_row(row)
        conflicts = await self._undo_service.redo_calls({tool_row.call.id for tool_row in row.tool_rows})
        row.undo_state = ""
        if conflicts:
            self.banner.show_prompt(escape_single_line(conflicts[0]))
        await self.show_undo_states()

    async def undo_turn(self, message_index: int) -> None:
        await self.report_undo(await self._undo_service.undo_turn(self.branches.find_turn_start(message_index)[1]))

    async def show_undo_states(self) -> None:
        timeline = self.timeline  # Another chat may be opened during the await.
        timeline.show_undo_states(await self._undo_service.get_call_states())

    # Input events that are forwarded to the composer or stop the turn

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(is_attachable(event.mimeData()))

    def dropEvent(self, event: QDropEvent) -> None:
        self.composer.attach_data(event.mimeData())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape and self.banner.isVisible():
            self.banner.dismiss_prompt()
        elif event.key() == Qt.Key.Key_Escape and self.session.is_running:
            self.session.stop_turn()
        elif event.text().isprintable() and event.text().strip() and not self.composer.editor.hasFocus():
            self.composer.editor.setFocus()
            self.composer.editor.insertPlainText(event.text())
        else:
            super().keyPressEvent(event)

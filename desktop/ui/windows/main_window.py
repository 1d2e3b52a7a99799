"""The main window: the sidebar beside either a chat or a page."""

from asyncio import Future, wait
from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QByteArray, QEvent, QSize, Signal
from PySide6.QtGui import QCloseEvent, QResizeEvent
from PySide6.QtWidgets import QMainWindow, QStackedLayout, QWidget

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.events import ApprovalRequested, Event, MessageAdded, TurnFinished
from desktop.agent.messages import ApprovalDecision, UserMessage
from desktop.agent.session import Session
from desktop.application.assistant import Assistant
from desktop.application.chats.model_selection import DefaultModelTracker
from desktop.application.chats.projects import assign_project
from desktop.application.chats.service import ChatSearchHit, ChatService
from desktop.application.grants import GrantService
from desktop.application.ui_state import UiState
from desktop.settings.file import SettingsError
from desktop.ui.chat.pane import ChatPane
from desktop.ui.pages.panel import PagePanel
from desktop.ui.pages.registry import SETTINGS_PAGES
from desktop.ui.preview.side_panel import SidePanelHost
from desktop.ui.widgets.controls import STRETCH, Button, ElidedLabel, Frame, Handler, create_column, create_row
from desktop.ui.widgets.debounce import CoalescingTimer
from desktop.ui.widgets.keymap import bind_shortcuts
from desktop.ui.widgets.picker import Picker, PickerOption
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import scale_pixels, theme
from desktop.ui.windows.chat_menu import ChatMenu
from desktop.ui.windows.sidebar import WAITING_LABEL, WORKING_LABEL, Sidebar
lazy from desktop.ui.chat.composer.document_options import fetch_document_options, show_file_picker

NARROW_WIDTH_PIXELS = 700  # the sidebar is hidden below this window width (at zoom 1)
LEADING_CHAT_HIT_COUNT = 4  # in the search picker, before the files and mail
SIDE_PANEL_WIDTH_PIXELS = 560  # added to NARROW_WIDTH_PIXELS while a file preview is open


class MainWindow(QMainWindow):
    """Switches between the chat pane and the page panel, and keeps the sidebar and header up to date."""

    closed = Signal()
    quit_requested = Signal()

    def __init__(self, assistant: Assistant) -> None:
        super().__init__()
        self.setWindowTitle("Sayso")
        self.assistant = assistant
        self._chat_service = ChatService(assistant)
        self._ui_state = UiState(assistant)
        self.sidebar = Sidebar()
        self.chat_pane = ChatPane(assistant)
        self.chat_menu = ChatMenu(self.sidebar, self.chat_pane)
        self.page_panel: PagePanel | None = None  # created by the first `open_page` call
        self._default_model = DefaultModelTracker(assistant)
        self._is_narrow = False
        self._settings_error_prompt: Future[str] | None = None  # the banner for an invalid settings.toml
        self._chat_list_timer = CoalescingTimer(self, 50, self._refresh_chat_list)
        self._settings_timer = CoalescingTimer(self, 100, self._apply_settings)

        self.title_label = ElidedLabel(role="title")
        self.sidebar_button = Button("Show or hide the sidebar", self._toggle_sidebar, role="icon", icon="sidebar")
        self.permissions_button = Button(
            "Asks before every change", partial(self.open_page, "Permissions"), role="small", icon="shield"
        )
        self.chat_menu_button: Button = Button(
            "Chat options",
            lambda: self.chat_menu.show_for_chat(self.chat_pane.session.id, self.chat_menu_button),
            role="icon",
            icon="more",
        )
        header = Frame(
            layout=create_row(
                self.sidebar_button,
                self.title_label,
                STRETCH,
                self.permissions_button,
                self.chat_menu_button,
                margins=(24, 0, 12, 0),
            )
        )
        header.setObjectName("header")
        self.stack = QStackedLayout()
        self.stack.addWidget(self.chat_pane)
        content_frame = Frame(layout=create_column(header, self.stack, spacing=0))
        content_frame.setMinimumWidth(240)
        self.side_panel_host = SidePanelHost(content_frame)
        self.side_panel_host.panel_toggled.connect(self._update_responsive_layout)
        self.setCentralWidget(Frame(layout=create_row(self.sidebar, self.side_panel_host, spacing=0)))
        self.sidebar_button.hide()
        self.setMinimumSize(420, 360)
        self.resize(self.screen().availableSize().boundedTo(QSize(1200, 800)))
        self.restoreGeometry(QByteArray.fromHex(self._ui_state.load_geometry().encode()))

        self._connect_signals()
        self._refresh_chat_list()
        self.open_chat()

    def _connect_signals(self) -> None:
        self.sidebar.chat_list.chat_selected.connect(self.open_chat)
        self.chat_menu.changed.connect(self._chat_list_timer.schedule_call)
        self.chat_menu.open_chat_trashed.connect(self.open_chat)
        self.sidebar.new_chat_button.clicked.connect(lambda: self.open_chat())
        self.sidebar.search_button.clicked.connect(self._show_search_picker)
        for name, button in self.sidebar.page_buttons.items():
            button.clicked.connect(
                lambda _=False, name=name: self.open_page("Providers" if name == "Settings" else name)
            )
        self.chat_pane.page_requested.connect(self.open_page)
        composer = self.chat_pane.composer
        composer.editor.at_sign_typed.connect(lambda: show_file_picker(composer, self.chat_pane.session.id))
        self.assistant.listeners.append(self._on_event)
        handlers: dict[str, Handler] = {
            "New chat": self.open_chat,
            "Search chats, files and mail": self._show_search_picker,
            "Find in this chat": partial(self._show_chat, self.chat_pane.find_bar.open_search),
            "Go to the message box": self._show_chat,
            "Go to the waiting card": self._focus_approval_card,
            "Attach files": partial(self._show_chat, self.chat_pane.composer.attach_button.click),
            "Choose a model": partial(self._show_chat, self.chat_pane.composer.model_button.click),
            "Show or hide the sidebar": self._toggle_sidebar,
            "Settings": partial(self.open_page, "Providers"),
            "Larger text": lambda: self._set_zoom(theme.zoom + 0.1),
            "Smaller text": lambda: self._set_zoom(theme.zoom - 0.1),
            "Usual text size": partial(self._set_zoom, 1),
            "These shortcuts": partial(self.open_page, "Shortcuts"),
            "Close the window": self.close,
            "Quit": self.quit_requested.emit,
        }
        bind_shortcuts(self, handlers)

    def detach_listeners(self) -> None:
        """Save the window geometry and stop listening to the assistant. Call this before `Assistant.close`."""
        self._ui_state.save_geometry(self.saveGeometry().toHex().toStdString())
        self.assistant.listeners.remove(self._on_event)
        if self.page_panel:
            self.page_panel.close_page()
        self._chat_list_timer.stop()
        self._settings_timer.stop()
        self.chat_pane.detach_listeners()

    # Navigation

    def open_chat(self, chat_id: str = "") -> None:
        """Show the chat `chat_id`. An empty id shows a new chat, or the Welcome page if no model is set."""
        if chat_id or self.chat_pane.timeline.message_count:
            self.chat_pane.open_chat(chat_id)
        elif self.chat_pane.session.project:  # the empty chat is reused
            self._set_project("")
        if chat_id or self.assistant.settings.current.model or self.chat_pane.banner.isVisibleTo(self.chat_pane):
            self._show_chat()
        else:
            self.open_page("Welcome")

    def _show_chat(self, on_shown: Handler = lambda: None) -> None:
        self._set_current_view(self.chat_pane)
        if self.page_panel:
            if self.page_panel.page_name == "Activity":
                spawn_task(self.chat_pane.show_undo_states(), self.chat_pane)
            self.page_panel.close_page()
        self.chat_pane.setFocus()
        self._refresh_chat_list()
        on_shown()

    def _set_current_view(self, view: QWidget) -> None:
        self.stack.setCurrentWidget(view)
        self.side_panel_host.close_panel()
        if self._is_narrow:  # a narrow window cannot fit both the sidebar and the view
            self.sidebar.hide()

    def open_page(self, name: str) -> None:
        """Show the page that is registered as `name` in place of the chat."""
        if not self.page_panel:
            self.page_panel = PagePanel(self.assistant)
            self.page_panel.saved.connect(self._settings_timer.schedule_call)
            self.page_panel.chat_requested.connect(self._leave_page)
            self.page_panel.project_chat_requested.connect(self._start_project_chat)
            self.page_panel.page_requested.connect(self.open_page)
            self.stack.addWidget(self.page_panel)
        self._settings_timer.flush_pending()
        self._default_model.record_default()  # if a page changes the default model, the open chat switches too
        self._set_current_view(self.page_panel)
        self.page_panel.page_name = name
        self.page_panel.setFocus()
        spawn_task(self.page_panel.show_page(name), self.page_panel)
        self._refresh_chat_list()

    def _start_project_chat(self, project_name: str) -> None:
        self._settings_timer.flush_pending()
        self.open_chat()
        self._set_project(project_name)

    def _set_project(self, project_name: str) -> None:
        assign_project(self.assistant, self.chat_pane.session, project_name)
        self.chat_pane.sync_with_store()  # shows the project's model
        self._refresh_chat_list()

    def _leave_page(self, chat_id: str) -> None:
        self._settings_timer.flush_pending()
        self.open_chat(chat_id)

    def _focus_approval_card(self) -> None:
        if self.chat_pane.timeline.approval_rows:
            self._show_chat(self.chat_pane.focus_approval_card)
        else:
            self.open_page("Waiting")

    def _show_search_picker(self) -> None:
        async def open_hit(hit: ChatSearchHit) -> None:
            self.open_chat(hit.chat_id)
            if hit.message_id is not None:
                await self.chat_pane.show_search_hit(hit.message_id, hit.matched_word)

        async def search_options(query: str) -> Sequence[PickerOption]:
            hits = await self._chat_service.search_chats(query)
            options = [
                PickerOption(escape_single_line(hit.title), partial(open_hit, hit), escape_single_line(hit.snippet))
                for hit in hits
            ]
            pane = self.chat_pane
            documents = await fetch_document_options(pane.composer, query, pane.session.id, self._show_chat)
            return [*options[:LEADING_CHAT_HIT_COUNT], *documents, *options[LEADING_CHAT_HIT_COUNT:]]

        Picker(self, "Search chats, files and mail", search_options)

    # Chat list updates

    def _on_event(self, session: Session, event: Event) -> None:
        if isinstance(event, ApprovalRequested | TurnFinished) or (
            isinstance(event, MessageAdded) and isinstance(event.message, UserMessage | ApprovalDecision)
        ):
            self._chat_list_timer.schedule_call()
            if self.page_panel and self.page_panel.page_name == "Waiting" and self.page_panel.page:
                spawn_task(self.page_panel.page.load_content(), self.page_panel.page)
        if isinstance(event, ApprovalRequested) and not event.request.call_ids:
            spawn_task(self._refresh_after_form(event), self)

    async def _refresh_after_form(self, approval: ApprovalRequested) -> None:
        """Refresh the chat list once `approval` is answered. A form's answer is not stored, so it emits no event."""
        await wait([approval.response])
        self._chat_list_timer.schedule_call()

    def _refresh_chat_list(self) -> None:
        chats = self._chat_service.list_chats()
        page_name = self.page_panel.page_name if self.page_panel else ""
        statuses = self._chat_service.get_statuses(chats)
        state_labels = {
            chat_id: WAITING_LABEL if status == "waiting" else WORKING_LABEL for chat_id, status in statuses.items()
        }
        self.sidebar.chat_list.project_names = list(self.assistant.settings.current.projects)
        self.sidebar.chat_list.show_chats(chats, state_labels, "" if page_name else self.chat_pane.session.id)
        self.sidebar.show_counts(
            list(state_labels.values()).count(WAITING_LABEL), bool(self._chat_service.list_trashed_chats())
        )
        page_name = "Settings" if page_name in SETTINGS_PAGES else page_name
        for name, button in self.sidebar.page_buttons.items():
            button.set_current(name == page_name)
        current_chat = self._chat_service.get_chat(self.chat_pane.session.id)
        chat_title = current_chat.title if current_chat else "New chat"
        if (project_name := self.chat_pane.session.project) in self.assistant.settings.current.projects:
            chat_title = f"{project_name} › {chat_title}"
        self.title_label.setText(page_name or escape_single_line(chat_title))
        self.chat_menu_button.setVisible(bool(current_chat) and not page_name)
        has_write_grants = GrantService(self.assistant).allows_unprompted_changes(self.chat_pane.session.id)
        self.permissions_button.set_label(
            "Asks, except where you allowed" if has_write_grants else "Asks before every change"
        )

    # Settings, zoom and window size

    def reload_settings(self) -> None:
        """Reread settings.toml, which may have been edited externally, and apply it or show its error."""
        self._settings_timer.flush_pending()
        previous_settings = self.assistant.settings.current
        self._default_model.record_default()
        try:
            if self.assistant.settings.load_settings() != previous_settings:
                self._apply_settings()
                if self.page_panel and self.page_panel.page:  # reload it, or it would save outdated values
                    spawn_task(self.page_panel.page.load_content(), self.page_panel.page)
        except SettingsError as error:
            if not self.chat_pane.branches.active_edit:  # a new banner would cancel the message edit
                self._settings_error_prompt = self.chat_pane.banner.show_prompt(str(error))
                self._show_chat()
        else:
            if self._settings_error_prompt and not self._settings_error_prompt.done():
                self.chat_pane.banner.dismiss_prompt()

    def _apply_settings(self) -> None:
        settings = self.assistant.settings.current
        session = self.chat_pane.session
        theme.apply_theme(settings.theme)
        self._default_model.update_session(session)
        self.chat_pane.show_state()
        self._refresh_chat_list()
        spawn_task(self.assistant.start_toolboxes())
        spawn_task(self.assistant.warm_up(session.model))

    def _set_zoom(self, zoom: float) -> None:
        theme.apply_theme(zoom=min(3.0, max(0.7, round(zoom, 1))))
        self._ui_state.save_zoom(theme.zoom)
        self._update_responsive_layout()

    def _toggle_sidebar(self) -> None:
        self.sidebar.setVisible(self.sidebar.isHidden())
        self.sidebar_button.setVisible(self._is_narrow or self.sidebar.isHidden())

    def _update_responsive_layout(self) -> None:
        min_width = NARROW_WIDTH_PIXELS + (SIDE_PANEL_WIDTH_PIXELS if self.side_panel_host.panel else 0)
        if (is_narrow := self.width() < scale_pixels(min_width)) != self._is_narrow:
            self._is_narrow = is_narrow
            self.sidebar.setHidden(is_narrow)
            self.sidebar_button.setVisible(is_narrow)
            self.permissions_button.setHidden(is_narrow)

    def focusNextPrevChild(self, forwards: bool) -> bool:
        return self.chat_pane.transcript.move_focus_outside_rows(self.focusWidget() or self, forwards)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._update_responsive_layout()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.ActivationChange and self.isActiveWindow():
            self.reload_settings()
            if self.chat_pane.timeline.message_count:
                self.chat_pane.sync_with_store()
            self._chat_list_timer.schedule_call()

    def closeEvent(self, event: QCloseEvent) -> None:
        self.closed.emit()

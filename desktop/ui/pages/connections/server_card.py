"""One MCP server on the Connections page: its state, its tools, its output and its secrets."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QSize, Qt, QTimer
from PySide6.QtWidgets import QListWidget, QListWidgetItem

from desktop.agent.approval.previews import escape_invisible, escape_single_line
from desktop.common.formatting import format_count
from desktop.settings.file import SettingsError
from desktop.settings.schema import Settings
from desktop.tools.mcp.configuration.server_config import CLIENT_SECRET_NAME, describe_server
from desktop.tools.mcp.settings import MCP_SECTION, McpServerSettings
from desktop.tools.mcp.toolbox import McpToolbox
from desktop.ui.pages.base import Page, create_field
from desktop.ui.pages.settings_writer import SettingsChanges, set_membership
from desktop.ui.preview.long_text import LongTextView, iter_plain_lines
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    ElidedLabel,
    Frame,
    Icon,
    Label,
    LayoutItem,
    clear_layout,
    create_check_box,
    create_column,
    create_line_edit,
    create_row,
    create_text_edit,
    format_tooltip,
    populate_layout,
    show_menu,
)
from desktop.ui.widgets.theme import scale_pixels
lazy from desktop.tools.mcp.connection import McpConnection

NO_KEYRING_MESSAGE = "The system keyring cannot be used, so the secrets last only until Sayso quits. Doctor says why."
_STATE_BADGES = {
    "off": ("Off", "pill"),
    "starting": ("Starting…", "pill-pending"),
    "ready": ("Connected", "pill-good"),
    "sign-in": ("Needs sign-in", "pill-pending"),
    "in browser": ("Finish in your browser", "pill-pending"),
    "failed": ("Not running", "pill-error"),
}


def create_code_block(name: str, text: str, max_rows: int) -> Frame:
    """Return a read-only view of `text` with the accessible name `name`."""
    return Frame(
        "chip", create_column(LongTextView(name, iter_plain_lines(text), max_rows=max_rows), margins=(0, 8, 0, 8))
    )


class ServerCard(Frame):
    """Shows and controls the server `name`. The Edit menu entry calls `on_edit` with that name."""

    def __init__(self, page: Page, toolbox: McpToolbox, name: str, on_edit: Callable[[str], None]) -> None:
        super().__init__("card")
        self.page = page
        self.toolbox = toolbox
        self.server_name = name
        self._on_edit = on_edit
        self._drawer_builder: Callable[[], list[LayoutItem]] | None = None  # None while the drawer is closed
        self._listed_tools: object = None
        self._state_label = Label(role="pill")
        self._error_label = Label(role="error", wrap=True)
        self._sign_in_button = Button(
            f"Sign in to {name}", partial(self._restart_server, sign_in=True), "primary", text="Sign in"
        )
        self._retry_button = Button(f"Start {name} again", self._restart_server, icon="retry", text="Try again")
        self._tools_button = Button(
            f"Tools of {name}", partial(self._toggle_drawer, self._create_tool_list), role="small", icon="chevron-right"
        )
        self._log_button = Button(
            f"Output of {name}",
            partial(self._toggle_drawer, self._create_log_view),
            role="small",
            icon="chevron-right",
            text="Output",
        )
        self._menu_button = Button(f"More for {name}", self._show_menu, role="icon", icon="more")
        self._drawer_layout = create_column()
        self._drawer = Frame(layout=self._drawer_layout)
        enabled_check_box = create_check_box("On", self.config.enabled, self._set_server_enabled)
        enabled_check_box.setAccessibleName(f"Use {name}")
        icon = Icon("globe" if self.config.url else "terminal")
        title = ElidedLabel(escape_single_line(name), "strong")
        header_row = create_row(
            icon,
            title,
            self._state_label,
            STRETCH,
            self._sign_in_button,
            self._retry_button,
            4,
            enabled_check_box,
            self._menu_button,
        )
        command_block = create_code_block(f"What {name} runs", describe_server(self.config), max_rows=4)
        drawer_buttons = create_row(self._tools_button, self._log_button, STRETCH)
        self.setLayout(
            create_column(
                header_row, command_block, self._error_label, drawer_buttons, self._drawer, margins=(14, 10, 12, 10)
            )
        )
        self._drawer.hide()
        page.settings_writer.saved.connect(self.refresh_state)
        self.refresh_state()

    @property
    def config(self) -> McpServerSettings:
        """The server's current settings, or a disabled placeholder if it has been removed."""
        return self.page.settings.get_section(MCP_SECTION).get(self.server_name) or McpServerSettings(
            "removed", enabled=False
        )

    @property
    def connection(self) -> McpConnection | None:
        return self.toolbox.connections.get(self.server_name)

    def refresh_state(self) -> None:
        """Update the badge, error text and buttons from the connection's state."""
        connection = self.connection
        connection_state = connection.state if connection else "starting"
        state = connection_state if self.config.enabled else "off"
        self._state_label.show_message(*_STATE_BADGES[state])
        self._error_label.show_message(
            escape_invisible(connection.error_message) if connection and state == "failed" else ""
        )
        self._sign_in_button.setVisible(state in ("sign-in", "in browser"))
        self._retry_button.setVisible(state == "failed")
        tools = connection.tools if connection else {}
        disabled_count = len(tools.keys() & self.config.tools_off)
        disabled_suffix = f", {disabled_count} off" if disabled_count else ""
        self._tools_button.set_label(f"Tools of {self.server_name}", format_count(len(tools), "tool") + disabled_suffix)
        self._tools_button.setVisible(bool(tools))
        self._log_button.setVisible(connection is not None)
        if self._drawer_builder == self._create_tool_list and tools != self._listed_tools:
            self._show_drawer(self._create_tool_list if tools else None)

    def _show_menu(self) -> None:
        entries = [("Edit…", partial(self._on_edit, self.server_name))]
        if self.config.url or self.config.get_placeholder_names("key"):
            entries.append(("Change its secrets…", partial(self._show_drawer, self._create_secrets_form)))
        if self.connection:
            entries.append(("Restart", partial(self._restart_server)))
        sign_out_entries = [("Sign out", partial(self.toolbox.sign_out, self.server_name))] if self.config.url else []
        show_menu(
            self._menu_button,
            [
                *entries,
                *sign_out_entries,
                None,
                ("Remove…", partial(self._show_drawer, self._create_remove_confirmation)),
            ],
        )

    def _restart_server(self, sign_in: bool = False) -> None:
        if self.connection:
            self.connection.restart_session(sign_in)

    async def _set_server_enabled(self, is_enabled: bool) -> None:
        if await self.page.save_settings({("mcp", self.server_name, "enabled"): None if is_enabled else False}):
            await self.toolbox.start()

    # The drawer is the collapsible area at the bottom of the card.

    def _toggle_drawer(self, builder: Callable[[], list[LayoutItem]]) -> None:
        self._show_drawer(None if builder == self._drawer_builder else builder)

    def _show_drawer(self, builder: Callable[[], list[LayoutItem]] | None) -> None:
        self._drawer_builder = builder
        clear_layout(self._drawer_layout)
        populate_layout(self._drawer_layout, builder() if builder else ())
        self._drawer.setVisible(builder is not None)
        for button, button_builder in (
            (self._tools_button, self._create_tool_list),
            (self._log_button, self._create_log_view),
        ):
            button.set_icon("chevron-down" if builder == button_builder else "chevron-right")

    def _create_tool_list(self) -> list[LayoutItem]:
        self._listed_tools = tools = self.connection.tools if self.connection else {}
        view = QListWidget()
        disabled_tools = set(self.config.tools_off)
        view.setAccessibleName(f"Tool switches of {self.server_name}")
        view.setUniformItemSizes(True)
        view.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        for name, tool in tools.items():
            summary = " ".join(tool.description[:200].split())
            item = QListWidgetItem(escape_single_line(f"{name}  ·  {summary}" if summary else name), view)
            item.setSizeHint(QSize(1, scale_pixels(30)))
            item.setData(Qt.ItemDataRole.UserRole, name)
            item.setToolTip(format_tooltip(escape_invisible(tool.description)))
            item.setCheckState(Qt.CheckState.Unchecked if name in disabled_tools else Qt.CheckState.Checked)
        view.setFixedHeight(int(scale_pixels(30) * min(len(tools), 9.5)) + 4)
        view.itemChanged.connect(self._on_tool_toggled)
        if len(tools) < 10:
            return [view]

        def filter_tools(query: str) -> None:
            for row in range(view.count()):
                view.setRowHidden(row, query.strip().lower() not in view.item(row).text().lower())

        search_edit = create_line_edit(f"Find a tool of {self.server_name}", placeholder="Find a tool")
        search_edit.textChanged.connect(filter_tools)
        return [search_edit, view]

    def _on_tool_toggled(self, item: QListWidgetItem) -> None:
        name = item.data(Qt.ItemDataRole.UserRole)
        is_enabled = item.checkState() == Qt.CheckState.Checked

        def build_changes(settings: Settings) -> SettingsChanges:
            config = settings.get_section(MCP_SECTION).get(self.server_name)
            if not config:  # the server was removed while this save was queued
                return {}
            return {
                ("mcp", self.server_name, "tools_off"): set_membership(config.tools_off, name, not is_enabled) or None
            }

        self.page.save_settings(build_changes)

    def _create_log_view(self) -> list[LayoutItem]:
        view = create_text_edit(
            f"What {self.server_name} printed", placeholder="It has printed nothing.", line_count=10, role="mono"
        )
        view.setReadOnly(True)

        def refresh_log() -> None:
            text = escape_invisible(self.connection.log.text) if self.connection else ""
            if text != view.toPlainText() and not view.textCursor().hasSelection():
                view.setPlainText(text)
                view.verticalScrollBar().setValue(view.verticalScrollBar().maximum())

        timer = QTimer(view, interval=1000)
        timer.timeout.connect(refresh_log)
        timer.start()
        refresh_log()
        return [view]

    def _create_secrets_form(self) -> list[LayoutItem]:
        names = [""] if self.config.url else []  # the empty name identifies the bearer token
        names += self.config.get_placeholder_names("key")
        if self.config.client_id:
            names.append(CLIENT_SECRET_NAME)
        edits = {
            name: create_line_edit(name or "Token", placeholder="Leave empty to keep it", is_secret=True)
            for name in names
        }

        async def save_secrets() -> None:
            entered_secrets = {name: edit.text().strip() for name, edit in edits.items()}
            self._show_drawer(None)
            persistence_results = [
                await self.toolbox.store_secret(self.server_name, name, secret)
                for name, secret in entered_secrets.items()
                if secret
            ]
            self._restart_server()
            self.page.show_error("" if all(persistence_results) else NO_KEYRING_MESSAGE)

        buttons = create_row(
            STRETCH,
            Button("Save and restart", save_secrets, "primary"),
            Button("Cancel", partial(self._show_drawer, None)),
        )
        return [*(create_field(name or "Token", edit) for name, edit in edits.items()), buttons]

    def _create_remove_confirmation(self) -> list[LayoutItem]:
        question_label = Label("Remove this server, and forget its secrets and its sign-in?", wrap=True)
        confirmation_row = create_row(
            question_label,
            Button("Remove", self._remove_server, "danger"),
            Button("Cancel", partial(self._show_drawer, None)),
        )
        confirmation_row.setStretch(0, 1)
        return [confirmation_row]

    async def _remove_server(self) -> None:
        self.setEnabled(False)
        try:
            await self.toolbox.remove_server(self.server_name)
        except (SettingsError, OSError) as error:
            self.page.show_error(f"Not removed: {error}")
        self.page.saved.emit()
        await self.page.load_content()

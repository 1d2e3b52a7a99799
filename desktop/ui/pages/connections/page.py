"""The Connections page, which lists, adds, imports and edits MCP servers.

A server is started only after the user has reviewed its command.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from desktop.agent.approval.previews import escape_invisible, escape_single_line
from desktop.agent.tool import ToolError
from desktop.common.threads import run_in_thread
from desktop.settings.file import SettingsError
from desktop.tools.mcp.configuration import importers
from desktop.tools.mcp.configuration.server_config import McpServerDraft
from desktop.tools.mcp.settings import MCP_SECTION
from desktop.tools.mcp.toolbox import McpToolbox
from desktop.ui.pages.base import Page, create_card, create_field, create_list, create_list_entry, create_section
from desktop.ui.pages.connections.server_card import NO_KEYRING_MESSAGE, ServerCard, create_code_block
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Label,
    LayoutItem,
    create_check_box,
    create_line_edit,
    create_row,
    create_text_edit,
    show_menu,
)
from desktop.ui.widgets.debounce import CoalescingTimer

_DESCRIPTION = (
    "A connection (an MCP server) lets Sayso work with another app or service. Sayso asks before it uses one."
)
_TRUST_WARNING = "A program runs with all your rights, outside Sayso’s rules and its undo. Add only what you trust."
_SOURCE_PLACEHOLDER = 'npx -y some-server      or      https://example.org/mcp      or      {"mcpServers": {…}}'
# Service name -> (the address that its maker publishes, description).
WELL_KNOWN_SERVERS = {
    "Notion": ("https://mcp.notion.com/mcp", "Search and edit your pages."),
    "Linear": ("https://mcp.linear.app/mcp", "Find, create and update issues."),
    "Canva": ("https://mcp.canva.com/mcp", "Find and create designs."),
}


class ConnectionsPage(Page):
    """Shows one of three views: the server list, the form for one server, or the review before saving."""

    _cards: tuple[ServerCard, ...] = ()
    _toolbox: McpToolbox | None = None

    async def load_content(self) -> None:
        if not self._toolbox:
            self._toolbox = await self.assistant.get_toolbox(McpToolbox)
            listeners = self._toolbox.listeners
            listener = CoalescingTimer(self, 50, self._refresh_cards).schedule_call
            listeners.append(listener)
            self.destroyed.connect(lambda: listeners.remove(listener))
        self._cards = tuple(
            ServerCard(self, self._toolbox, name, self._show_form) for name in self.settings.get_section(MCP_SECTION)
        )
        import_menu_entries = [
            (app_name, partial(self._review_app_servers, app_name)) for app_name in importers.IMPORTABLE_APPS
        ]
        import_button: Button = Button("Import", lambda: show_menu(import_button, import_menu_entries), icon="download")
        empty_text = "No servers yet. Add one, or import those that you use in Claude Desktop, Cursor or VS Code."
        self.set_content(
            create_section(
                "Servers", _DESCRIPTION, import_button, Button("Add a server", self._show_form, icon="plus")
            ),
            *(self._cards or [create_list([], empty_text)]),
            *self._create_well_known_section(),
        )
        await self._toolbox.start()

    def _create_well_known_section(self) -> list[LayoutItem]:
        servers = self.settings.get_section(MCP_SECTION)
        configured_urls = {config.url for config in servers.values()}
        entries = []
        for name, (url, description) in WELL_KNOWN_SERVERS.items():
            if url not in configured_urls:
                load_drafts = partial(importers.import_from_text, url, servers, name.lower(), "")
                button = Button(f"Connect {name}", partial(self._show_review, load_drafts), text="Connect")
                entries.append(create_list_entry("plug", name, description, button))
        heading = create_section("Well-known services", "You sign in to each one in your browser.")
        return [heading, create_list(entries)] if entries else []

    def _refresh_cards(self) -> None:
        for card in self._cards:
            card.refresh_state()

    async def _review_app_servers(self, app_name: str) -> None:
        await self._show_review(partial(importers.import_from_app, app_name, self.settings.get_section(MCP_SECTION)))

    async def _return_to_list(self) -> None:
        self.show_error("")
        await self.load_content()

    def _show_form(self, server_name: str = "") -> None:
        """Show the form that edits `server_name`, or that adds a server if `server_name` is empty."""
        config = self.settings.get_section(MCP_SECTION).get(server_name)
        source_edit = create_text_edit(
            "Command, address or JSON",
            importers.format_config_json(config) if config else "",
            _SOURCE_PLACEHOLDER,
            line_count=9,
        )
        name_edit = create_line_edit("Name", server_name, "Taken from the server if left empty")
        name_edit.setEnabled(not config)
        token_edit = create_line_edit("Token", placeholder="Only for an address that needs one", is_secret=True)

        async def review_input() -> None:
            text = source_edit.toPlainText()
            if config:
                await self._show_review(
                    partial(importers.parse_edited_config, server_name, config, text, token_edit.text())
                )
            else:
                await self._show_review(
                    partial(
                        importers.import_from_text,
                        text,
                        self.settings.get_section(MCP_SECTION),
                        name_edit.text(),
                        token_edit.text(),
                    )
                )

        self._cards = ()
        self.show_error("")
        self.set_content(
            create_section(
                f"Edit {escape_single_line(server_name)}" if config else "Add a server",
                "Nothing starts until you have seen it.",
            ),
            create_card(
                create_field(
                    "Command, address or JSON", source_edit, "Keys and passwords in it go to the system keyring."
                ),
                create_row(create_field("Name", name_edit), create_field("Token", token_edit), spacing=12),
                create_row(
                    STRETCH, Button("Continue", review_input, "primary"), Button("Cancel", self._return_to_list)
                ),
            ),
        )
        source_edit.setFocus()

    async def _show_review(self, load_drafts: Callable[[], importers.ImportResult]) -> None:
        """Run `load_drafts` on a worker thread, and show the resulting servers for confirmation."""
        try:
            import_result = await run_in_thread(load_drafts)
        except ToolError as error:
            self.show_error(escape_invisible(str(error)))
            return
        error_text = escape_invisible("\n".join(import_result.error_messages))
        self.show_error("" if import_result.drafts else error_text)
        if not import_result.drafts:
            return
        review_entries = [
            _ServerReviewEntry(draft, is_configured=draft.name in self.settings.get_section(MCP_SECTION))
            for draft in import_result.drafts
        ]
        verb = "Save" if review_entries[0].is_configured else "Add"
        confirm_button: Button = Button(
            f"{verb} and start", lambda: self._add_servers(review_entries, confirm_button), "primary"
        )
        self._cards = ()
        self.set_content(
            create_section("Check what will run", _TRUST_WARNING),
            *(entry.card for entry in review_entries),
            Label(error_text, "warning", wrap=True) if error_text else None,
            create_row(STRETCH, confirm_button, Button("Cancel", self._return_to_list)),
        )

    async def _add_servers(self, review_entries: list[_ServerReviewEntry], button: Button) -> None:
        assert self._toolbox
        button.setEnabled(False)  # prevents a second click while a locked keyring prompts the user
        try:
            are_secrets_persistent = await self._toolbox.add_servers(
                [entry.build_draft() for entry in review_entries if entry.check_box.isChecked()]
            )
        except (SettingsError, OSError) as error:
            self.show_error(f"Not saved: {error}")
            button.setEnabled(True)
            return
        self.saved.emit()
        self.show_error("" if are_secrets_persistent else NO_KEYRING_MESSAGE)
        await self.load_content()


class _ServerReviewEntry:
    """The widgets for one server in the review view, including inputs for its missing secrets."""

    def __init__(self, draft: McpServerDraft, is_configured: bool) -> None:
        self._draft = draft
        self.is_configured = is_configured
        self.check_box = create_check_box(escape_single_line(draft.name), True)
        hint = "Leave empty to keep it" if is_configured else "The server cannot start without it"
        self._secret_edits = {
            name: create_line_edit(name, placeholder=hint, is_secret=True) for name in draft.missing_secrets
        }
        secret_names = ", ".join(name or "its token" for name in draft.secrets)
        kind_text = "Connects to this address" if draft.config.url else "Runs this program"
        self.card = create_card(
            create_row(
                self.check_box, STRETCH, Label(kind_text if draft.config.enabled else "Stays switched off", "meta")
            ),
            create_code_block(f"What {draft.name} runs", draft.preview_text, max_rows=40),
            Label(f"Kept in the system keyring: {secret_names}", "meta", wrap=True) if secret_names else None,
            *(create_field(name, edit) for name, edit in self._secret_edits.items()),
        )

    def build_draft(self) -> McpServerDraft:
        """Return the draft with the secrets that the user entered."""
        entered_secrets = {
            name: edit.text().strip() for name, edit in self._secret_edits.items() if edit.text().strip()
        }
        return replace(self._draft, secrets=self._draft.secrets | entered_secrets)

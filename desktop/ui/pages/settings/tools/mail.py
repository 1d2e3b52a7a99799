"""The Mail page, which adds, tests, edits and removes mail accounts."""

from dataclasses import asdict
from functools import partial

from shiboken6 import isValid

from desktop.agent.tool import ToolError
from desktop.common.threads import run_in_thread
from desktop.settings.errors import InvalidSettingError
from desktop.settings.secret_store import KeyringError
from desktop.tools.mail.accounts import setup
from desktop.tools.mail.accounts.discovery import apply_preset_defaults, discover_servers
from desktop.tools.mail.settings import MAIL_SECTION, MailAccountSettings, MailServerAddress
from desktop.ui.pages.base import Page, create_card, create_field, create_list, create_list_entry, create_section
from desktop.ui.pages.settings.tools.mail_form import MailAccountForm
from desktop.ui.widgets.controls import Button, Label, LayoutItem, create_line_edit, create_row, show_menu
from desktop.ui.widgets.tasks import spawn_task


class MailPage(Page):
    async def load_content(self) -> None:
        self.status_label = Label(wrap=True)
        self.address_edit = create_line_edit("Mail address", placeholder="you@example.org")
        self.continue_button = Button(
            "Continue", lambda: spawn_task(self._discover_servers(), self.lookup_label), "primary"
        )
        self.address_edit.returnPressed.connect(self.continue_button.click)
        self.lookup_label = Label(wrap=True)
        hint = "Sayso finds your provider's settings, and shows them before it asks for a password."
        self.set_content(
            create_section("Mail accounts", "Sayso may search and read these. Filing and sending need your approval."),
            create_list(
                [self._create_account_entry(name) for name in self.settings.get_section(MAIL_SECTION)],
                "No accounts yet. Add one below.",
            ),
            self.status_label,
            create_section("Add an account", "Gmail, Outlook, iCloud and most others work."),
            create_card(
                create_field("Mail address", create_row(self.address_edit, self.continue_button), hint),
                self.lookup_label,
            ),
        )
        self.status_label.hide()
        self.lookup_label.hide()

    def _create_account_entry(self, name: str) -> LayoutItem:
        account = apply_preset_defaults(self.settings.get_section(MAIL_SECTION)[name])
        host = MailServerAddress.parse_url(account.imap).host if account.imap else "no server"
        confirmation_entries = [(f"Remove {account.address} and its password", partial(self._remove_account, name))]
        remove_button = Button(
            f"Remove {name}", lambda: show_menu(remove_button, confirmation_entries), role="icon", icon="close"
        )
        return create_list_entry(
            "mail",
            account.address or name,
            f"{name} · {host} · {'browser sign-in' if account.oauth else 'password'}",
            Button(
                f"Test {name}", lambda: spawn_task(self._test_account(name), self.status_label), "small", text="Test"
            ),
            Button(f"Edit {name}", partial(self._edit_account, name, account, None), "small", text="Edit"),
            remove_button,
        )

    async def _discover_servers(self) -> None:
        address = self.address_edit.text().strip()
        try:
            MailAccountSettings(address or "@")
        except InvalidSettingError:
            self.lookup_label.show_message("Type the whole address, such as you@example.org.", "error")
            return
        self.lookup_label.show_message("Looking for its servers…", "muted")
        self.continue_button.setEnabled(False)
        try:
            account, discovery_source = await run_in_thread(discover_servers, address)
        except InvalidSettingError:
            account = MailAccountSettings(address)
            discovery_source = ""
        self._edit_account(
            setup.generate_account_name(address, self.settings.get_section(MAIL_SECTION)), account, discovery_source
        )

    def _edit_account(self, name: str, account: MailAccountSettings, discovery_source: str | None) -> None:
        """Show the form for `account`. See `MailAccountForm` for `discovery_source`."""
        form = MailAccountForm(
            self.assistant.secret_store,
            name,
            account,
            discovery_source=discovery_source,
            save_account=partial(self._save_account, name),
            on_cancel=self.load_content,
        )
        self.set_content(create_section(account.address or name), form)
        form.focus_credentials()

    async def _save_account(self, name: str, account: MailAccountSettings, status: str) -> None:
        defaults = asdict(MailAccountSettings())
        values = {key: None if value == defaults[key] else value for key, value in asdict(account).items()}
        if await self.save_settings({("mail", name, key): value for key, value in values.items()}):
            await self.load_content()
            self._show_login_status(status)

    async def _test_account(self, name: str) -> None:
        account = self.settings.get_section(MAIL_SECTION)[name]
        self.status_label.show_message(f"Signing in to {name}…", "muted")
        try:
            _, status = await run_in_thread(
                setup.verify_account_login, name, account, self.assistant.secret_store, None
            )
            self._show_login_status(status)
        except ToolError as error:
            self.status_label.show_message(str(error), "error")

    def _show_login_status(self, status: str) -> None:
        self.status_label.show_message(status, "good" if status.endswith("can read and send.") else "warning")

    async def _remove_account(self, name: str) -> None:
        # Not `save_settings`: the password must be deleted even if the page is closed during the save.
        if await self.settings_writer.enqueue_save({("mail", name): None}):
            try:
                await run_in_thread(setup.delete_account_secrets, self.assistant.secret_store, name)
            except KeyringError as error:
                if isValid(self):
                    self.show_error(f"The account was removed, but its password may still be stored. {error}")
            if isValid(self):
                await self.load_content()

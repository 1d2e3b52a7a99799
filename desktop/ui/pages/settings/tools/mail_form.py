"""The form for one mail account. Nothing is stored until its login has been tested."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from PySide6.QtWidgets import QSpinBox

from desktop.agent.tool import ToolError
from desktop.common.threads import run_in_thread
from desktop.settings.errors import InvalidSettingError
from desktop.settings.secret_store import KeyringError, SecretStore
from desktop.tools.mail.accounts import oauth, setup
from desktop.tools.mail.accounts.discovery import find_provider_preset, load_mail_presets
from desktop.tools.mail.settings import MailAccountSettings, MailServerAddress, get_mail_address
from desktop.ui.pages.base import create_card, create_field
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Frame,
    Handler,
    Label,
    choose_files,
    create_column,
    create_combo_box,
    create_line_edit,
    create_row,
    create_text_edit,
    open_link,
)
from desktop.ui.widgets.tasks import spawn_task

SIGN_IN_METHODS = {
    "": "Password",
    "google": "Browser sign-in with Google",
    "microsoft": "Browser sign-in with Microsoft",
}
# Field of MailAccountSettings -> (label, placeholder).
TEXT_FIELDS = {
    "imap": ("Incoming server", "imaps://imap.example.org:993"),
    "smtp": ("Outgoing server", "smtp://smtp.example.org:587"),
    "username": ("User name", ""),
    "name": ("Your name", "As recipients will see it"),
    "ca_file": ("Certificate file", "Only for a private server"),
    "client_id": ("Client id", ""),
}


class MailAccountForm(Frame):
    """Edits `account`, tests its login, stores its secret and then calls `save_account` with the test's result.

    `discovery_source` names where a new account's servers were found. It is "" if they were guessed, and None if
    the account already exists.
    """

    def __init__(
        self,
        secret_store: SecretStore,
        name: str,
        account: MailAccountSettings,
        *,
        discovery_source: str | None,
        save_account: Callable[[MailAccountSettings, str], Awaitable[None]],
        on_cancel: Handler,
    ) -> None:
        super().__init__()
        self.secret_store = secret_store
        self.account_name = name
        self.account = account
        self.save_account = save_account
        self.is_new = discovery_source is not None
        self.preset = find_provider_preset(account)
        self.edits = {
            key: create_line_edit(label, getattr(account, key), hint) for key, (label, hint) in TEXT_FIELDS.items()
        }
        self.send_delay_spin_box = QSpinBox(maximum=3600, suffix=" s")
        self.send_delay_spin_box.setAccessibleName("Time to take a mail back")
        self.send_delay_spin_box.setValue(round(account.send_delay))
        self.signature_edit = create_text_edit("Signature", account.signature, "Added below your text", line_count=3)
        self.status_label = Label(wrap=True)
        self.submit_button = Button("Test and save", lambda: spawn_task(self._test_and_save(), self), "primary")
        self.in_memory_button = Button(
            "Keep it until Sayso quits", lambda: spawn_task(self._test_and_save(in_memory_only=True), self)
        )
        sender_row = create_row(
            self._create_text_field("name"),
            create_field("Time to take a mail back", self.send_delay_spin_box),
            spacing=12,
        )
        sender_row.setStretch(0, 1)
        buttons = create_row(STRETCH, self.in_memory_button, self.submit_button, Button("Cancel", on_cancel))
        self.server_fields_frame = self._create_server_fields()
        self.setLayout(
            create_column(
                self._create_servers_card(discovery_source),
                self._create_sign_in_card(),
                create_card(sender_row, create_field("Signature", self.signature_edit)),
                self.status_label,
                buttons,
                spacing=12,
            )
        )
        self.status_label.hide()
        self.in_memory_button.hide()
        self._show_sign_in_method()

    def focus_credentials(self) -> None:
        (self.edits["client_id"] if self.method_combo_box.currentData() else self.password_edit).setFocus()

    def _create_text_field(self, key: str) -> Frame:
        return Frame(layout=create_field(TEXT_FIELDS[key][0], self.edits[key]))

    def _create_servers_card(self, discovery_source: str | None) -> Frame:
        source_text = (
            f"Found in {discovery_source}." if discovery_source else "No settings were found, so these are a guess."
        )
        notice_text = f"{source_text} Your password will go to these servers." if self.is_new else ""
        # A guess must be checked, and a local server such as Proton Bridge needs its certificate.
        hosts = [MailServerAddress.parse_url(url).host for url in (self.account.imap, self.account.smtp) if url]
        is_collapsed = bool(self.preset.name) and discovery_source != "" and "127.0.0.1" not in hosts

        def expand_fields() -> None:
            summary_frame.hide()
            self.server_fields_frame.show()

        summary_row = create_row(
            Label(" and ".join(hosts), "strong", wrap=True), Button("Change servers", expand_fields, "small")
        )
        summary_row.setStretch(0, 1)
        summary_frame = Frame(layout=summary_row)
        card = create_card(
            Label(notice_text, "muted" if discovery_source else "warning", wrap=True) if notice_text else None,
            summary_frame,
            self.server_fields_frame,
        )
        (self.server_fields_frame if is_collapsed else summary_frame).hide()
        return card

    def _create_server_fields(self) -> Frame:
        method = self.account.oauth or (self.preset.oauth if self.is_new else "")
        self.method_combo_box = create_combo_box(
            "Sign in with", SIGN_IN_METHODS, method, on_change=lambda _: self._show_sign_in_method()
        )
        login_row = create_row(
            self._create_text_field("username"),
            Frame(layout=create_field("Sign in with", self.method_combo_box)),
            spacing=12,
        )
        login_row.setStretch(0, 1)
        login_row.setStretch(1, 1)
        browse_button = Button("Choose a certificate file", self._choose_certificate, text="Choose…")
        return Frame(
            layout=create_column(
                create_row(self._create_text_field("imap"), self._create_text_field("smtp"), spacing=12),
                Label("imaps:// and smtps:// use TLS; imap:// and smtp:// use STARTTLS.", "meta", wrap=True),
                create_field("Certificate file", create_row(self.edits["ca_file"], browse_button)),
                login_row,
                spacing=12,
            )
        )

    def _choose_certificate(self) -> None:
        choose_files(self, "Choose a certificate file", lambda paths: self.edits["ca_file"].setText(paths[0]))

    def _create_sign_in_card(self) -> Frame:
        preset = self.preset
        self.password_edit = create_line_edit(
            "Password", placeholder="" if self.is_new else "Leave empty to keep it", is_secret=True
        )
        self.password_edit.returnPressed.connect(self.submit_button.click)
        self.client_secret_edit = create_line_edit("Client secret", is_secret=True)
        app_password_button = Button("Make an app password", lambda: open_link(preset.password_page), "link")
        console_button = Button("Get a client id", lambda: open_link(self._get_console_url()), "link")
        hint = f"{preset.hint} It is kept in the system keyring.".strip()
        self.password_frame = Frame(
            layout=create_column(
                Label(_format_steps(preset.steps), wrap=True) if preset.steps else None,
                create_row(app_password_button, STRETCH) if preset.password_page else None,
                create_field("Password", self.password_edit, hint),
                spacing=8,
            )
        )
        self.client_secret_frame = Frame(layout=create_field("Client secret", self.client_secret_edit))
        self.oauth_steps_label = Label("", wrap=True)
        client_row = create_row(self._create_text_field("client_id"), self.client_secret_frame, spacing=12)
        self.client_frame = Frame(layout=create_column(create_row(console_button, STRETCH), client_row, spacing=8))
        self.oauth_frame = Frame(layout=create_column(self.oauth_steps_label, self.client_frame, spacing=8))
        return create_card(self.password_frame, self.oauth_frame)

    def _get_console_url(self) -> str:
        return str(load_mail_presets()["oauth"][self.method_combo_box.currentData()]["console"])

    def _show_sign_in_method(self) -> None:
        method = self.method_combo_box.currentData()
        self.password_frame.setVisible(not method)
        self.oauth_frame.setVisible(bool(method))
        self.client_secret_frame.setVisible(method == "google")
        client_id_edit = self.edits["client_id"]
        bundled_id, bundled_secret = oauth.get_bundled_client(method)
        bundled_ids = {oauth.get_bundled_client(name)[0] for name in SIGN_IN_METHODS}  # includes ""
        if client_id_edit.text() in bundled_ids:
            client_id_edit.setText(bundled_id)
            self.client_secret_edit.setText(bundled_secret)
        uses_bundled_client = bool(bundled_id) and client_id_edit.text() == bundled_id
        self.client_frame.setVisible(not uses_bundled_client)
        if uses_bundled_client:
            self.oauth_steps_label.setText("Press Sign in and save, and sign in on the page that your browser opens.")
        elif method:
            self.oauth_steps_label.setText(_format_steps(load_mail_presets()["oauth"][method]["steps"]))
        self.submit_button.set_label("Sign in and save" if method else "Test and save")

    async def _test_and_save(self, in_memory_only: bool = False) -> None:
        self.submit_button.setEnabled(False)
        self.in_memory_button.hide()
        try:
            account = self._read_account()
            secret = await self._obtain_secret(account)
            self.status_label.show_message("Signing in to both servers…", "muted")
            secret, status = await run_in_thread(
                setup.verify_account_login, self.account_name, account, self.secret_store, secret
            )
            if secret:
                if in_memory_only and isinstance(secret, str):
                    self.secret_store.store_in_memory(f"mail/{self.account_name}", secret, get_mail_address(account))
                else:
                    await run_in_thread(
                        setup.store_account_secret,
                        self.secret_store,
                        self.account_name,
                        secret,
                        get_mail_address(account),
                    )
        except InvalidSettingError as error:
            self.status_label.show_message(f"{TEXT_FIELDS.get(error.key, [error.key])[0]} {error.reason}.", "error")
        except (ToolError, KeyringError) as error:
            self.status_label.show_message(str(error).replace(" in Settings, under Mail", " above"), "error")
            self.in_memory_button.setVisible(
                isinstance(error, KeyringError) and not self.method_combo_box.currentData()
            )
        else:
            self.status_label.hide()
            await self.save_account(account, status)
        self.submit_button.setEnabled(True)

    def _read_account(self) -> MailAccountSettings:
        values = {key: edit.text().strip() for key, edit in self.edits.items()}
        for key, tls_port in (("imap", "993"), ("smtp", "465")):
            if not values[key]:
                raise InvalidSettingError(key, "is needed")
            if "://" not in values[key]:  # a bare "host" or "host:port", as in providers' documentation
                port = values[key].partition(":")[2] or ("993" if key == "imap" else "587")
                scheme = f"{key}s" if port == tls_port else key
                values[key] = f"{scheme}://{values[key]}"
        entered_account = replace(self.account, oauth=self.method_combo_box.currentData(), **values)  # type: ignore[arg-type]
        return replace(
            entered_account,
            send_delay=self.send_delay_spin_box.value(),
            signature=self.signature_edit.toPlainText().strip(),
        )

    async def _obtain_secret(self, account: MailAccountSettings) -> setup.AccountSecret | None:
        """Return the entered password or a new OAuth token, or None to use the stored password.

        The stored password is used only if both server addresses are unchanged.
        """
        if not account.oauth:
            saved_account = self.account
            if self.password_edit.text():
                return self.password_edit.text()
            if (
                self.is_new
                or saved_account.oauth
                or (account.imap, account.smtp) != (saved_account.imap, saved_account.smtp)
            ):
                raise ToolError("Enter the password for these servers.")
            return None
        await self.secret_store.check_backend()  # fail before the browser sign-in if the token cannot be stored
        self.status_label.show_message("Finish signing in in your browser…", "muted")
        loop = asyncio.get_running_loop()
        cancel_event = threading.Event()
        client_secret = self.client_secret_edit.text().strip() if account.oauth == "google" else ""
        try:
            return await run_in_thread(
                oauth.sign_in,
                account,
                client_secret,
                lambda url: loop.call_soon_threadsafe(open_link, url),
                cancel_event,
            )
        finally:
            cancel_event.set()


def _format_steps(steps: Sequence[str]) -> str:
    return "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))

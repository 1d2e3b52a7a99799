"""The form for one calendar account. Nothing is stored until the connection succeeds."""

import re
from collections.abc import Awaitable, Callable

from desktop.agent.tool import ToolError
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
from desktop.settings.errors import InvalidSettingError
from desktop.settings.secret_store import KeyringError
from desktop.tools.calendar.settings import (
    CALENDAR_SECTION,
    PRESETS,
    SETTINGS_HINT,
    CalendarAccountSettings,
    get_secret_address,
    resolve_preset,
)
from desktop.tools.calendar.toolbox import CalendarToolbox
from desktop.tools.mail.settings import MAIL_SECTION
from desktop.ui.pages.base import create_card, create_field
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Frame,
    Handler,
    Label,
    create_column,
    create_combo_box,
    create_line_edit,
    create_row,
)
from desktop.ui.widgets.tasks import spawn_task

OTHER_PROVIDER = "Another CalDAV server"
GOOGLE_PROVIDER = "Google"
FEED_PROVIDER = "Outlook or another ICS address"
PROVIDER_HINTS = {
    **{preset.name: preset.hint for preset in PRESETS},
    "Nextcloud": "Enter the address at which you open Nextcloud, and an app password from its Security settings.",
    GOOGLE_PROVIDER: "This uses the Google sign-in of a mail account. Add one under Mail first.",
    OTHER_PROVIDER: "Without a server address, Sayso asks the domain of your user name.",
    FEED_PROVIDER: "This calendar is read-only. In Outlook, publish it under Calendar, Shared calendars.",
}
# Field -> (label, placeholder).
TEXT_FIELDS = {
    "name": ("Name", "home"),
    "url": ("Server address", "https://dav.example.org/"),
    "username": ("User name", "you@example.org"),
    "password": ("Password", "Kept in the system keyring"),
    "feed_url": ("ICS address", "Kept in the system keyring"),
    "default_calendar": ("Calendar for new events", "The first one"),
    "ca_file": ("Certificate file", "Only for a private server"),
}
_SECRET_FIELDS = ("password", "feed_url")
_PRESET_URLS = {preset.name: preset.calendar_url for preset in PRESETS}


class CalendarAccountForm(Frame):
    """Edits the account `name`, or a new one if it is empty. `save_account` also receives a summary of its contents."""

    def __init__(
        self,
        assistant: Assistant,
        name: str,
        *,
        save_account: Callable[[str, CalendarAccountSettings, str], Awaitable[None]],
        on_cancel: Handler,
    ) -> None:
        super().__init__()
        self.assistant = assistant
        self.save_account = save_account
        settings = assistant.settings.current
        self.saved_account = account = settings.get_section(CALENDAR_SECTION).get(name)
        self.edits = {
            key: create_line_edit(
                label,
                name if key == "name" else getattr(account, key, ""),
                "Leave empty to keep it" if account and key in _SECRET_FIELDS else placeholder,
                is_secret=key in _SECRET_FIELDS,
            )
            for key, (label, placeholder) in TEXT_FIELDS.items()
        }
        self.edits["name"].setEnabled(not account)
        mail_accounts = settings.get_section(MAIL_SECTION).items()
        self.mail_combo_box = create_combo_box(
            "Mail account",
            {key: value.address or key for key, value in mail_accounts if value.oauth == "google"},
            account.mail_account if account else "",
        )
        self.provider_combo_box = create_combo_box(
            "Provider", {key: key for key in PROVIDER_HINTS}, _get_provider(account), lambda _: self._show_fields()
        )
        self.frames = {key: Frame(layout=create_field(TEXT_FIELDS[key][0], edit)) for key, edit in self.edits.items()}
        self.frames["mail_account"] = Frame(layout=create_field("Mail account", self.mail_combo_box))
        self.hint_label = Label("", "meta", wrap=True)
        self.status_label = Label(wrap=True)
        self.submit_button = Button("Test and save", lambda: spawn_task(self._test_and_save(), self), "primary")
        for key in _SECRET_FIELDS:
            self.edits[key].returnPressed.connect(self.submit_button.click)
        keys = ("name", "url", "username", "password", "feed_url", "mail_account", "default_calendar", "ca_file")
        provider_field = create_column(create_field("Provider", self.provider_combo_box), self.hint_label, spacing=5)
        card = create_card(provider_field, *(self.frames[key] for key in keys))
        buttons = create_row(STRETCH, self.submit_button, Button("Cancel", on_cancel))
        self.setLayout(create_column(card, self.status_label, buttons, spacing=12))
        self.status_label.hide()
        self._show_fields()

    def _list_visible_fields(self) -> set[str]:
        provider = self.provider_combo_box.currentData()
        if provider == FEED_PROVIDER:
            return {"name", "feed_url", "ca_file"}
        if provider == GOOGLE_PROVIDER:
            return {"name", "mail_account", "default_calendar"}
        server_fields = () if provider in _PRESET_URLS else ("url", "ca_file")
        return {"name", "username", "password", "default_calendar", *server_fields}

    def _show_fields(self) -> None:
        self.hint_label.setText(PROVIDER_HINTS[self.provider_combo_box.currentData()])
        visible_fields = self._list_visible_fields()
        for key, frame in self.frames.items():
            frame.setVisible(key in visible_fields)

    def _read_fields(self) -> tuple[str, CalendarAccountSettings, str]:
        """Return the name, the settings and the secret. The secret is empty if the stored one is to be used."""
        entered = {key: edit.text() if key == "password" else edit.text().strip() for key, edit in self.edits.items()}
        entered["mail_account"] = self.mail_combo_box.currentData() or ""
        values = {key: entered[key] for key in self._list_visible_fields()}
        name = values.pop("name")
        if not self.saved_account:
            if not re.fullmatch(r"[\w-]+", name):
                raise InvalidSettingError("name", "must be one word, such as home or work")
            if name in self.assistant.settings.current.get_section(CALENDAR_SECTION):
                raise InvalidSettingError("name", "is already used by another calendar")
        if values.get("mail_account") == "":
            raise ToolError("No mail account signs in with Google. Add one under Mail first.")
        if values.get("username") == "":
            raise InvalidSettingError("username", "is needed")
        url = values.get("url") or _PRESET_URLS.get(self.provider_combo_box.currentData(), "")
        values["url"] = f"https://{url}" if url and "://" not in url else url
        secret_key = next((key for key in _SECRET_FIELDS if key in values), "")
        secret = values.pop(secret_key, "")
        account = CalendarAccountSettings(**values)
        has_stored_secret = self.saved_account and get_secret_address(self.saved_account) == get_secret_address(account)
        if secret_key and not (secret or has_stored_secret):
            raise InvalidSettingError(secret_key, "is needed")
        return name, account, secret

    async def _test_and_save(self) -> None:
        self.submit_button.setEnabled(False)
        try:
            name, account, secret = self._read_fields()
            self.status_label.show_message("Connecting…", "muted")
            toolbox = await self.assistant.get_toolbox(CalendarToolbox)
            summary = await run_in_thread(toolbox.check_account, name, account, secret)
            if secret:
                await self.assistant.secret_store.set_secret(f"calendar/{name}", secret, get_secret_address(account))
        except InvalidSettingError as error:
            self.status_label.show_message(f"{TEXT_FIELDS.get(error.key, [error.key])[0]} {error.reason}.", "error")
        except (ToolError, KeyringError) as error:
            self.status_label.show_message(str(error).replace(f" {SETTINGS_HINT}", " above"), "error")
        else:
            self.status_label.hide()
            await self.save_account(name, account, summary)
        self.submit_button.setEnabled(True)


def _get_provider(account: CalendarAccountSettings | None) -> str:
    if not account:
        return PRESETS[0].name
    return FEED_PROVIDER if account.is_feed else resolve_preset(account).name or OTHER_PROVIDER

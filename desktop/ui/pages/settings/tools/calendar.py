"""The Calendar page, which adds, tests, edits and removes calendar accounts."""

from dataclasses import asdict
from functools import partial

from shiboken6 import isValid

from desktop.agent.tool import ToolError
from desktop.common.threads import run_in_thread
from desktop.settings.secret_store import KeyringError
from desktop.tools.calendar.settings import CALENDAR_SECTION, CalendarAccountSettings, get_secret_address
from desktop.tools.calendar.toolbox import CalendarToolbox
from desktop.ui.pages.base import Page, create_list, create_list_entry, create_section
from desktop.ui.pages.settings.tools.calendar_form import CalendarAccountForm
from desktop.ui.widgets.controls import Button, Label, LayoutItem, show_menu
from desktop.ui.widgets.tasks import spawn_task


class CalendarPage(Page):
    async def load_content(self) -> None:
        self.status_label = Label(wrap=True)
        self.set_content(
            create_section(
                "Calendars and contacts",
                "Sayso may read these. Changing an event or notifying its attendees needs your approval.",
                Button("Add a calendar", partial(self._edit_account, ""), "primary"),
            ),
            create_list(
                [self._create_account_entry(*item) for item in self.settings.get_section(CALENDAR_SECTION).items()],
                "No calendars yet. Sayso can still read and answer invitations in your mail.",
            ),
            self.status_label,
        )
        self.status_label.hide()

    def _create_account_entry(self, name: str, account: CalendarAccountSettings) -> LayoutItem:
        if account.is_feed:
            detail = "ICS address · read-only"
        elif account.mail_account:
            detail = f"Google · signs in as the mail account {account.mail_account}"
        else:
            detail = f"{account.username} · {get_secret_address(account)}"
        confirmation_entries = [(f"Remove {name} from Sayso", partial(self._remove_account, name))]
        remove_button = Button(
            f"Remove {name}", lambda: show_menu(remove_button, confirmation_entries), role="icon", icon="close"
        )
        return create_list_entry(
            "calendar",
            name,
            detail,
            Button(
                f"Test {name}", lambda: spawn_task(self._test_account(name), self.status_label), "small", text="Test"
            ),
            Button(f"Edit {name}", partial(self._edit_account, name), "small", text="Edit"),
            remove_button,
        )

    def _edit_account(self, name: str) -> None:
        """Show the form for the account `name`, or for a new account if `name` is empty."""
        form = CalendarAccountForm(self.assistant, name, save_account=self._save_account, on_cancel=self.load_content)
        self.set_content(create_section(name or "Add a calendar"), form)

    async def _save_account(self, name: str, account: CalendarAccountSettings, summary: str) -> None:
        changes: dict[tuple[str, ...], object] = {
            ("calendar", name, key): value or None for key, value in asdict(account).items()
        }
        if account.is_feed:  # its table may be empty, and must exist all the same
            changes = {("calendar", name): {"ca_file": account.ca_file} if account.ca_file else {}}
        if await self.save_settings(changes):
            await self.load_content()
            self.status_label.show_message(f"{name} has {summary}.", "good")

    async def _test_account(self, name: str) -> None:
        self.status_label.show_message(f"Connecting to {name}…", "muted")
        toolbox = await self.assistant.get_toolbox(CalendarToolbox)
        try:
            summary = await run_in_thread(
                toolbox.check_account, name, self.settings.get_section(CALENDAR_SECTION)[name]
            )
            self.status_label.show_message(f"{name} has {summary}.", "good")
        except ToolError as error:
            self.status_label.show_message(str(error).replace(" in Settings, under Calendar", " with Edit"), "error")

    async def _remove_account(self, name: str) -> None:
        # Not `save_settings`: the secret and the cache must be deleted even if the page is closed during the save.
        if await self.settings_writer.enqueue_save({("calendar", name): None}):
            toolbox = await self.assistant.get_toolbox(CalendarToolbox)
            try:
                await run_in_thread(toolbox.delete_account_data, name)
            except KeyringError as error:
                if isValid(self):
                    self.show_error(f"The calendar was removed, but its secret may still be stored. {error}")
            if isValid(self):
                await self.load_content()

"""The calendar tools, and the calendar's contributions to the mail tools."""

import asyncio
import threading
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Literal

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.tool import Context, Plan, Tool, ToolError, make_scriptable, planned
from desktop.common.threads import run_in_thread
from desktop.tools.calendar.effects import CALENDAR
from desktop.tools.calendar.mime import is_calendar_part
from desktop.tools.calendar.secret_kind import CalendarSecretKind
from desktop.tools.calendar.settings import CALENDAR_SECTION, CalendarAccountSettings
from desktop.tools.mail.extensions import AddressBookEntry, MailExtension
from desktop.tools.mail.settings import MAIL_SECTION
from desktop.tools.toolbox import DiagnosticResult, Kit, Toolbox
lazy from desktop.tools.calendar.planning import queries
lazy from desktop.tools.calendar.planning.editing import EditRequest, parse_changes
lazy from desktop.tools.calendar.service import CalendarService
lazy from desktop.tools.calendar.storage.accounts import CalendarAccount
lazy from desktop.tools.documents.email.message import ParsedMessage


class CalendarToolbox(Toolbox, MailExtension):
    settings_sections = (CALENDAR_SECTION,)
    secret_kinds = (CalendarSecretKind(),)
    optional_tool_names = ("list_events", "find_free_time", "save_event", "delete_event", "respond_to_invitation")

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._service: CalendarService | None = None
        self._lock = threading.Lock()
        kit.journal.undo_handlers[CALENDAR.name] = lambda steps: self.service.writer.undo_steps(steps)
        kit.journal.remote_kinds.add(CALENDAR.name)

    @property
    def service(self) -> CalendarService:
        """The CalendarService, created on first use. Creation blocks, so do not use this on the UI thread."""
        with self._lock:
            self._service = self._service or CalendarService(self.kit)
            return self._service

    def tools(self) -> Sequence[Tool]:
        settings = self.kit.settings.current
        return [
            *(self._event_tools if settings.get_section(CALENDAR_SECTION) else ()),
            *(self._invitation_tools if settings.get_section(MAIL_SECTION) else ()),
        ]

    @cached_property
    def _event_tools(self) -> list[Tool]:
        return make_scriptable(
            [
                planned(self.list_events, reads=True, load_on_demand=True),
                planned(self.find_free_time, reads=True, load_on_demand=True),
                planned(self.save_event, load_on_demand=True),
                planned(self.delete_event, load_on_demand=True),
            ]
        )

    @cached_property
    def _invitation_tools(self) -> list[Tool]:
        return make_scriptable([planned(self.respond_to_invitation, load_on_demand=True)])

    def list_events(self, context: Context, start: str, end: str, query: str = "") -> Plan:
        """List or search calendar events. Times are ISO 8601, and local unless they have an offset; end is exclusive.
        query: words in the title, location, notes or attendees."""
        run = partial(queries.list_events, self.service.repository, queries.parse_range(start, end), query)
        return Plan("List events", DetailsPreview((("From", start), ("Until", end), ("Query", query))), run)

    def find_free_time(
        self,
        context: Context,
        start: str,
        end: str,
        duration_minutes: int = 30,
        day_start: str = "09:00",
        day_end: str = "17:00",
        weekends: bool = False,
    ) -> Plan:
        """Find periods that are free in all calendars. start and end are ISO 8601; end is exclusive."""
        run = partial(
            queries.find_free_time,
            self.service.repository,
            queries.parse_range(start, end),
            duration_minutes=duration_minutes,
            hours=(day_start, day_end),
            includes_weekends=weekends,
        )
        return Plan("Find free time", DetailsPreview((("From", start), ("Until", end))), run)

    def save_event(
        self,
        context: Context,
        id: str = "",
        title: str = "",
        start: str = "",
        end: str = "",
        location: str | None = None,
        attendees: list[str] | None = None,
        description: str | None = None,
        recurrence: str | None = None,
        scope: Literal["this", "following", "all"] = "this",
        calendar: str = "",
    ) -> Plan:
        """Create a calendar event (title, start, end), or change one (id and only what changes). Times are ISO 8601;
        dates make it all-day, and end is then the day after the last. attendees: the whole list; they are invited.
        recurrence: an RRULE. scope: which occurrences of a series; ask the user if unclear. For many events, make all
        the calls at once."""
        changes = parse_changes(
            title=title,
            start=start,
            end=end,
            location=location,
            attendees=attendees,
            description=description,
            recurrence=recurrence,
        )
        return self.service.edit_planner.plan_edit(context, EditRequest(id, scope, changes, calendar))

    def delete_event(self, context: Context, id: str, scope: Literal["this", "following", "all"] = "this") -> Plan:
        """Delete a calendar event. scope: which occurrences of a series; ask the user if unclear."""
        return self.service.edit_planner.plan_edit(context, EditRequest(id, scope, None))

    def respond_to_invitation(
        self, context: Context, id: str, response: Literal["accept", "decline", "tentative"]
    ) -> Plan:
        """Answer the invitation in a mail, and put it in the calendar. id: the mail's id."""
        return self.service.invitation_planner.plan_response(context, id, response)

    def has_address_book(self) -> bool:
        accounts = self.kit.settings.current.get_section(CALENDAR_SECTION).values()
        return any(not account.is_feed for account in accounts)

    def search_address_book(self, context: Context, query: str) -> tuple[Sequence[AddressBookEntry], Sequence[str]]:
        return queries.search_contacts(self.service.repository, context, query) if self.has_address_book() else ((), ())

    def describe_message(self, context: Context, message: ParsedMessage) -> str:
        if not any(map(is_calendar_part, message.attachments)):
            return ""
        return self.service.invitation_planner.describe_invitation(context, message)

    def check_account(self, name: str, settings: CalendarAccountSettings, secret: str = "") -> str:
        """Connect with `secret`, or else the stored secret, and return a summary. Raise ToolError on failure."""
        account = CalendarAccount(self.kit, name, settings, secret)
        try:
            return account.check_access()
        finally:
            account.close()

    def delete_account_data(self, name: str) -> None:
        """Delete the secret and the cached contents of the account `name`, which was removed from the settings."""
        self.service.repository.list_accounts()  # also evicts the accounts that are no longer configured
        self.kit.secret_store.delete_secret_blocking(f"calendar/{name}")

    async def run_diagnostics(self) -> Sequence[DiagnosticResult]:
        def diagnose_account(name: str, settings: CalendarAccountSettings) -> DiagnosticResult:
            try:
                return DiagnosticResult(f"Calendar {name}", True, self.check_account(name, settings))
            except ToolError as error:
                return DiagnosticResult(f"Calendar {name}", False, str(error))

        accounts = self.kit.settings.current.get_section(CALENDAR_SECTION)
        return await asyncio.gather(*(run_in_thread(diagnose_account, *item) for item in accounts.items()))

    async def close(self) -> None:
        if self._service:
            await run_in_thread(self._service.repository.close)

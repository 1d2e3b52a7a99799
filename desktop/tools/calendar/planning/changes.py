"""Turns an event change into a plan: its preview, its effects, and the writes and mails that carry it out."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from desktop.agent.approval.policy import Effect
from desktop.agent.approval.previews import EventPreview
from desktop.agent.tool import Context, DependencyPendingError, Plan, ToolError, ToolOutput
from desktop.tools.calendar.dav.collections import Resource, fetch_resource
from desktop.tools.calendar.effects import CALENDAR
from desktop.tools.calendar.events import ItipMessage, Occurrence, Participant
from desktop.tools.calendar.planning import previews
from desktop.tools.calendar.settings import SETTINGS_HINT
from desktop.tools.calendar.storage.accounts import CalendarAccount, get_mail_service
from desktop.tools.calendar.storage.cache import CachedCollection, compute_resource_id
from desktop.tools.calendar.storage.repository import CalendarRepository
from desktop.tools.calendar.storage.writer import CalendarWriter, ResourceWrite
from desktop.tools.calendar.times import format_time_range, get_local_zone
from desktop.tools.mail.accounts.registry import AccountClient
from desktop.tools.mail.effects import SEND
from desktop.tools.mail.sending.outbox import UnconfirmedSendError, format_send_title
from desktop.tools.mail.sending.outgoing_message import MailAddress, OutgoingMessage


@dataclass(frozen=True)
class EventLocation:
    """The calendar and URL of an event. `resource` is None if the event does not exist yet."""

    account: CalendarAccount
    collection: CachedCollection
    url: str
    resource: Resource | None = None

    @classmethod
    def create_new(cls, account: CalendarAccount, collection: CachedCollection) -> EventLocation:
        return cls(account, collection, f"{collection.url}{uuid.uuid4()}.ics")

    @property
    def resource_id(self) -> str:
        return compute_resource_id(self.collection, self.url)

    def build_write(self, text: str | None) -> ResourceWrite:
        return ResourceWrite(self.account, self.collection, self.url, self.resource, text)


@dataclass(frozen=True)
class EventChange:
    """Everything that one call does. At most one of `mails` and `server_recipients` is non-empty."""

    title: str
    result_text: str
    before: Occurrence | None
    after: Occurrence | None
    writes: Sequence[ResourceWrite] = ()
    details: Sequence[tuple[str, str]] = ()  # shown after the event's properties
    notes: Sequence[str] = ()  # for both the user and the model
    mail_account: AccountClient | None = None
    mails: Sequence[OutgoingMessage] = ()
    server_recipients: Sequence[Participant] = ()
    always_ask: bool = False
    replaces_series: bool = False  # no occurrence of the old resource counts as a clash


@dataclass(frozen=True)
class EventPlan(Plan):
    """A plan that exposes its change, so that later calls in the batch can detect a clash or a dependency."""

    change: EventChange = field(kw_only=True)


def build_itip_mail(account: AccountClient, message: ItipMessage, occurrence: Occurrence) -> OutgoingMessage:
    """Wrap `message` in a mail (RFC 6047) whose text describes `occurrence`."""
    details = occurrence.details
    when = format_time_range(occurrence.start, occurrence.end)
    heading = f"{message.subject_prefix}: {''.join(filter(str.isprintable, details.title))}"
    lines = [heading, f"When: {when}{'' if occurrence.is_all_day else f' ({get_local_zone()})'}"]
    if message.method == "REQUEST":
        values = {"Repeats": details.recurrence_rule, "Where": details.location, "Notes": details.description}
        lines += [f"{label}: {value}" for label, value in values.items() if value]
    return OutgoingMessage(
        MailAddress.create_validated(account.settings.name, account.settings.address),
        to=tuple(MailAddress.create_validated(recipient.name, recipient.address) for recipient in message.recipients),
        cc=(),
        bcc=(),
        subject=f"{heading} ({when})",
        body="\n".join(lines),
        calendar=(message.method, message.text.encode()),
    )


class ChangePlanner:
    def __init__(self, repository: CalendarRepository, writer: CalendarWriter) -> None:
        self._repository = repository
        self._writer = writer

    def load_location(
        self, context: Context, collection: CachedCollection, url: str, occurrence_id: str = ""
    ) -> EventLocation:
        """Fetch the current version of an event. Pass `occurrence_id` if only that occurrence is to change."""
        if not collection.is_writable:
            raise ToolError(f"The calendar {collection.name} is read-only, so its events cannot be changed.")
        for change in _get_pending_changes(context):
            is_other_occurrence = occurrence_id and change.before and change.before.recurrence_id != occurrence_id
            if any(write.url == url and not (is_other_occurrence and write.rebase_text) for write in change.writes):
                raise DependencyPendingError("An earlier call changes this event. Make both changes in one call.")
        account = self._repository.get_account(collection.account_key)
        if not (resource := fetch_resource(account.client, url)):
            raise ToolError("That event no longer exists. List the events again.")
        return EventLocation(account, collection, url, resource)

    def choose_location(self, calendar_name: str = "", preferred_address: str = "") -> EventLocation:
        """Return a location in the calendar or account `calendar_name`, or else in the default calendar."""
        candidates = [
            (account, collection)
            for account in self._repository.list_accounts()
            for collection in self._repository.cache.list_collections(account.key, "calendar")
            if collection.is_writable
        ]
        candidates.sort(
            key=lambda pair: (
                pair[1].name.casefold() != calendar_name.casefold(),
                preferred_address not in pair[0].list_known_addresses(),
                pair[1].name.casefold() != pair[0].settings.default_calendar.casefold(),
            )
        )
        for account, collection in candidates:
            names = (collection.name, account.name, f"{account.name}/{collection.name}")
            if not calendar_name or calendar_name.casefold() in map(str.casefold, names):
                return EventLocation.create_new(account, collection)
        if not candidates:
            raise ToolError(f"There is no calendar that can be written to. Add a CalDAV account {SETTINGS_HINT}.")
        listing = ", ".join(f"{account.name}/{collection.name}" for account, collection in candidates)
        raise ToolError(f"There is no writable calendar named {calendar_name!r}. There are: {listing}.")

    def list_neighbors(self, context: Context, occurrence: Occurrence, *, skips_series: bool) -> list[Occurrence]:
        """Return the other events on the day of `occurrence`, as they will be after the earlier calls in the batch."""
        pending_changes = _get_pending_changes(context)
        replaced_ids = {occurrence.event_id, *(change.before.event_id for change in pending_changes if change.before)}
        day_range = previews.get_day_range(occurrence)
        neighbors = [
            other
            for other in self._repository.list_occurrences(context, *day_range)
            if other.event_id not in replaced_ids and not (skips_series and other.resource_id == occurrence.resource_id)
        ]
        pending_occurrences = (change.after for change in pending_changes if change.after)
        return neighbors + [other for other in pending_occurrences if other.overlaps_range(*day_range)]

    def build_plan(self, context: Context, change: EventChange) -> EventPlan:
        days = []
        clashes = []
        if change.before and not (change.after and change.after.timestamps == change.before.timestamps):
            neighbors = self.list_neighbors(context, change.before, skips_series=change.replaces_series)
            days.append(previews.build_event_day("Before", change.before, neighbors))
        if change.after:
            neighbors = self.list_neighbors(context, change.after, skips_series=change.replaces_series)
            clashes = previews.find_clashes(change.after, neighbors, self._repository.get_own_addresses())
            days.append(previews.build_event_day("After", change.after, neighbors, clashes))
        mail_recipients = (recipient for mail in change.mails for recipient in mail.recipients)
        preview = EventPreview(
            (
                *previews.build_detail_pairs(change.before, change.after),
                *change.details,
                *(("Note", note) for note in change.notes),
            ),
            tuple(days),
            clashes=tuple(previews.format_clashes(clashes)),
            recipients=tuple(dict.fromkeys(map(str, (*mail_recipients, *change.server_recipients)))),
        )
        effects = [Effect(CALENDAR, write.account.name, always_ask=change.always_ask) for write in change.writes]
        warnings = []
        if preview.recipients:
            effects.append(Effect(SEND, (change.mail_account or change.writes[0].account).name))
            outbox = get_mail_service(self._repository.kit).outbox if change.mails else None
            warnings += [
                outbox.get_duplicate_warning(context, format_send_title(mail)) for mail in change.mails if outbox
            ]
            warnings.append(
                "Once it has left, a mail cannot be taken back."
                if change.mails
                else "The calendar server notifies them, so this cannot be undone."
            )
        return EventPlan(
            change.title + _format_recipient_suffix(preview.recipients),
            preview,
            partial(self._apply_change, replace(change, notes=[*change.notes, *_describe_clashes(preview)])),
            effects=tuple(effects),
            check=partial(self._check_change, change),
            warning=" ".join(filter(None, dict.fromkeys(warnings))),
            delay_seconds=change.mail_account.settings.send_delay if change.mail_account and change.mails else 0,
            change=change,
        )

    def _check_change(self, change: EventChange) -> None:
        for write in change.writes:
            if write.account not in self._repository.list_accounts():
                raise ToolError(f"The settings of {write.account.name} changed after the event was shown.")
            write.check_unchanged()
        account = change.mail_account
        if account and account not in get_mail_service(self._repository.kit).accounts.list_accounts():
            raise ToolError(f"The settings of {account.name} changed after the event was shown.")

    def _apply_change(self, change: EventChange, context: Context) -> ToolOutput:
        """Write before mailing, because only the write can be reverted if the other step fails."""
        action_id = None
        if change.writes:
            is_notifying = bool(change.server_recipients)
            action_id = self._writer.apply_writes(context, change.title, change.writes, is_notifying=is_notifying)
        lines = [change.result_text, *change.notes]
        if change.server_recipients:
            lines.append(f"The calendar server notifies {', '.join(map(str, change.server_recipients))}.")
        summary = "Done"
        for index, mail in enumerate(change.mails):
            assert change.mail_account
            try:
                outbox = get_mail_service(self._repository.kit).outbox
                lines.append(f"“{mail.subject}”: {outbox.send_message(change.mail_account, mail, None, context).text}")
            except ToolError as error:
                if index == 0 and not isinstance(error, UnconfirmedSendError):
                    if action_id is None:
                        raise
                    if self._writer.revert_action(action_id):
                        raise type(error)(f"{error} The calendar was left as it was.") from None
                lines.append(f"“{mail.subject}” to {', '.join(map(str, mail.recipients))}: {error}")
                summary = "Done, with a problem"
                if isinstance(error, UnconfirmedSendError) and index == len(change.mails) - 1:
                    raise UnconfirmedSendError("\n".join(lines if change.writes else lines[-1:])) from None
        return ToolOutput("\n".join(lines), summary)


def _get_pending_changes(context: Context) -> list[EventChange]:
    return [plan.change for plan in context.pending_plans if isinstance(plan, EventPlan)]


def _format_recipient_suffix(recipients: Sequence[str]) -> str:
    """Return the end of a title that names the recipients, because a script's card shows only titles at first."""
    if not recipients:
        return ""
    return f", and notify {recipients[0]}" + (f" and {len(recipients) - 1} more" if recipients[1:] else "")


def _describe_clashes(preview: EventPreview) -> list[str]:
    return [f"It clashes with: {'; '.join(preview.clashes)}."] if preview.clashes else []

"""Planning for `save_event` and `delete_event`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from desktop.agent.approval.previews import FormField
from desktop.agent.tool import Context, Plan, ToolError
from desktop.tools.calendar.events import EventChanges, Occurrence, Participant, Revision, Scope
from desktop.tools.calendar.ical.editing import EventEditor
from desktop.tools.calendar.planning.changes import ChangePlanner, EventChange, EventLocation, build_itip_mail
from desktop.tools.calendar.storage.accounts import get_mail_service
from desktop.tools.calendar.storage.repository import CalendarRepository
from desktop.tools.calendar.times import format_iso_time, format_time_range, get_local_zone, parse_time
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.mail.accounts.registry import AccountClient
from desktop.tools.mail.sending.outgoing_message import parse_addresses, validate_single_line
from desktop.tools.mail.settings import MAIL_SECTION

SCOPE_LABELS: dict[Scope, str] = {
    "this": "Only this occurrence",
    "following": "This and the following occurrences",
    "all": "All occurrences",
}
MAX_ATTENDEES = 500


@dataclass(frozen=True)
class EditRequest:
    event_id: str
    scope: Scope
    changes: EventChanges | None  # None deletes the event
    calendar_name: str = ""


def parse_changes(
    *,
    title: str,
    start: str,
    end: str,
    location: str | None,
    attendees: Sequence[str] | None,
    description: str | None = None,
    recurrence: str | None = None,
) -> EventChanges:
    addresses = parse_addresses("attendees", attendees or ())
    if len(addresses) > MAX_ATTENDEES:
        raise ToolError(f"That is over the limit of {MAX_ATTENDEES} attendees for one event.")
    participants = tuple(Participant(item.normalized_address, item.name.replace('"', "'")) for item in addresses)
    return EventChanges(
        title=validate_single_line("title", title) or None,
        start=parse_time("start", start) if start else None,
        end=parse_time("end", end) if end else None,
        location=location and validate_single_line("location", " ".join(location.split())),
        description=description and "".join(char for char in description if char >= " " or char in "\n\t"),
        attendees=None if attendees is None else participants,
        recurrence_rule=recurrence,
    )


class EditPlanner:
    def __init__(self, repository: CalendarRepository, planner: ChangePlanner) -> None:
        self._repository = repository
        self._planner = planner

    def plan_edit(self, context: Context, request: EditRequest) -> Plan:
        report = self._repository.sync_accounts(context)
        resource_id, _, recurrence_id = request.event_id.strip().removeprefix("id=").partition("-")
        try:
            location = self._locate_event(context, request, resource_id, recurrence_id)
        except ToolError as error:
            raise ToolError(" ".join(report.failures) or str(error)) from None
        is_scheduling = location.account.get_principal().is_scheduling
        calendar_addresses = location.account.list_known_addresses()
        mail_account = None if is_scheduling else self._find_mail_account(calendar_addresses)
        organizer_address = mail_account.settings.address if mail_account else "".join(calendar_addresses[:1])
        editor = EventEditor(get_local_zone(), self._repository.get_own_addresses(), organizer_address)

        def compute_revision(text: str | None) -> Revision:
            if not request.changes:
                assert text, "only an existing event can be deleted"
                return run_in_worker(context.stopped, editor.delete_event, text, recurrence_id, request.scope)
            if text:
                return run_in_worker(
                    context.stopped, editor.edit_event, text, recurrence_id, request.scope, request.changes
                )
            return run_in_worker(context.stopped, editor.create_event, request.changes)

        revision = compute_revision(location.resource and location.resource.text)
        change = _build_change(location, revision, report.failures)
        if revision.scope == "this":
            write = replace(change.writes[0], rebase_text=lambda text: compute_revision(text).text)
            change = replace(change, writes=[write])
        if is_scheduling:
            change = _add_server_recipients(change, revision)
        else:
            change = self._add_mails(change, revision, mail_account)
        plan = self._planner.build_plan(context, change)
        fields = _build_fields(revision, has_scope_choice=bool(recurrence_id))
        return replace(
            plan, fields=fields, revise=partial(self._revise_plan, context, request, fields) if fields else None
        )

    def _locate_event(
        self, context: Context, request: EditRequest, resource_id: str, recurrence_id: str
    ) -> EventLocation:
        if request.changes and not resource_id:
            return self._planner.choose_location(request.calendar_name)
        for collection, url in self._repository.cache.find_resources(resource_id=resource_id):
            names = (collection.name, self._repository.get_account(collection.account_key).name)
            if request.calendar_name.rpartition("/")[2].casefold() not in ("", *map(str.casefold, names)):
                raise ToolError("An event cannot be moved to another calendar. Create it there, then delete this one.")
            return self._planner.load_location(
                context, collection, url, recurrence_id if request.scope == "this" else ""
            )
        raise ToolError(f"There is no event with the id {request.event_id!r}. Take an id from list_events.")

    def _find_mail_account(self, preferred_addresses: Sequence[str]) -> AccountClient | None:
        if not self._repository.kit.settings.current.get_section(MAIL_SECTION):
            return None
        accounts = get_mail_service(self._repository.kit).accounts.list_accounts()
        senders = (account for account in accounts if account.settings.address)
        return min(senders, key=lambda item: item.settings.address.lower() not in preferred_addresses, default=None)

    def _add_mails(self, change: EventChange, revision: Revision, mail_account: AccountClient | None) -> EventChange:
        occurrence = revision.after or revision.before
        assert occurrence
        organizer = occurrence.details.organizer
        if organizer and organizer.address not in self._repository.get_own_addresses():
            note = f"Only this calendar's copy changes. The organizer, {organizer}, is not told."
            return replace(change, notes=[*change.notes, note])
        if not revision.messages:
            return change
        account = (organizer and self._find_mail_account([organizer.address])) or mail_account
        if not account:
            note = "The attendees are NOT notified: this server sends no invitations, and there is no mail account."
            return replace(change, notes=[*change.notes, note], always_ask=True)
        mails = [
            build_itip_mail(
                account, message, revision.before if message.method == "CANCEL" and revision.before else occurrence
            )
            for message in revision.messages
        ]
        details = [*change.details, ("Mail from", account.settings.address)]
        return replace(change, mail_account=account, mails=mails, details=details)

    def _revise_plan(
        self, context: Context, request: EditRequest, fields: Sequence[FormField], values: Mapping[str, str]
    ) -> Plan:
        edited = {field.name: values[field.name] for field in fields if values[field.name] != field.value}
        scope = next((key for key, label in SCOPE_LABELS.items() if label == edited.get("scope")), request.scope)
        changes = request.changes
        if changes:
            overrides = parse_changes(
                title=edited.get("title", ""),
                start=values["start"] if edited.keys() & {"start", "end"} else "",
                end=values["end"] if edited.keys() & {"start", "end"} else "",
                location=edited.get("location"),
                attendees=[edited["attendees"]] if "attendees" in edited else None,
            )
            changes = replace(changes, **{name: value for name, value in vars(overrides).items() if value is not None})
        return self.plan_edit(context, replace(request, scope=scope, changes=changes))


def _build_change(location: EventLocation, revision: Revision, notes: Sequence[str]) -> EventChange:
    writes = [location.build_write(revision.text)]
    result_location = location
    if revision.split_text:  # created first, so that a failure in between loses no occurrence
        result_location = EventLocation.create_new(location.account, location.collection)
        writes.insert(0, result_location.build_write(revision.split_text))
    before = revision.before and replace(revision.before, resource_id=location.resource_id)
    after = revision.after and replace(revision.after, resource_id=location.resource_id)
    occurrence = after or before
    assert occurrence
    scope_text = SCOPE_LABELS[revision.scope] if revision.scope else ""
    subject = f"“{occurrence.details.title}”"
    when = format_time_range(occurrence.start, occurrence.end)
    suffix = f" ({scope_text.lower()})" if scope_text else ""
    if after:
        action = "Change the event" if before else "Add the event"
        event_id = replace(after, resource_id=result_location.resource_id).event_id
        result_text = f"Saved {subject}, {when}, in {location.collection.name}{suffix}. id={event_id}"
    else:
        action = "Delete the event"
        result_text = f"Deleted {subject}, {when}{suffix}."
    return EventChange(
        f"{action} {subject}, {when}{suffix}",
        result_text,
        before,
        after,
        writes,
        details=[("Calendar", location.collection.name), *([("Applies to", scope_text)] if scope_text else [])],
        notes=notes,
        replaces_series=revision.scope != "this",
    )


def _add_server_recipients(change: EventChange, revision: Revision) -> EventChange:
    notified_addresses = {recipient.address for recipient in revision.server_recipients}
    attendees = {recipient.address for message in revision.messages for recipient in message.recipients}
    notes = list(change.notes)
    if skipped_addresses := sorted(attendees - notified_addresses):
        notes.append(
            f"NOT notified, because another program handles their invitations: {', '.join(skipped_addresses)}."
        )
    return replace(change, server_recipients=revision.server_recipients, notes=notes)


def _build_fields(revision: Revision, *, has_scope_choice: bool) -> tuple[FormField, ...]:
    fields = []
    if revision.scope and has_scope_choice:
        choices = tuple(SCOPE_LABELS.values())
        fields.append(FormField("scope", "Apply to", SCOPE_LABELS[revision.scope], "choice", choices))
    after: Occurrence | None = revision.after
    if after:
        fields += [
            FormField("title", "Title", after.details.title),
            FormField("start", "Start", format_iso_time(after.start)[: len("2027-03-01T14:30")]),
            FormField("end", "End", format_iso_time(after.end)[: len("2027-03-01T14:30")]),
            FormField("location", "Location", after.details.location),
            FormField("attendees", "Attendees", ", ".join(attendee.address for attendee in after.details.attendees)),
        ]
    return tuple(fields)

"""The description of an invitation in `read_mail`, and planning for `respond_to_invitation`."""

from dataclasses import replace
from typing import Literal

from desktop.agent.approval.previews import FormField
from desktop.agent.tool import Context, Plan, ToolCancelledError, ToolError
from desktop.common.formatting import format_count
from desktop.tools.calendar.events import ItipMessage, Occurrence
from desktop.tools.calendar.ical.invitations import Invitation, build_reply, file_response, parse_invitation
from desktop.tools.calendar.mime import is_calendar_part
from desktop.tools.calendar.planning import previews
from desktop.tools.calendar.planning.changes import (
    ChangePlanner,
    EventChange,
    EventLocation,
    EventPlan,
    build_itip_mail,
)
from desktop.tools.calendar.storage.accounts import get_mail_service
from desktop.tools.calendar.storage.cache import compute_resource_id
from desktop.tools.calendar.storage.repository import CalendarRepository
from desktop.tools.calendar.times import get_local_zone
from desktop.tools.documents.email.headers import decode_charset
from desktop.tools.documents.email.message import ParsedMessage
from desktop.tools.documents.worker import DocumentParseError, run_in_worker
from desktop.tools.mail.mailbox.read import load_message

type Response = Literal["accept", "decline", "tentative"]

_STATUSES: dict[Response, str] = {"accept": "ACCEPTED", "decline": "DECLINED", "tentative": "TENTATIVE"}
_VERBS: dict[Response, str] = {"accept": "Accept", "decline": "Decline", "tentative": "Tentatively accept"}
_HEADINGS = {
    "REQUEST": "Invitation",
    "CANCEL": "Cancellation",
    "REPLY": "Reply to an invitation",
    "COUNTER": "Proposal of a new time",
}


def find_calendar_text(message: ParsedMessage) -> str:
    """Return the iCalendar attachment of `message`, preferring a scheduling message, or "" if there is none."""
    texts = [
        decode_charset(part.data, part.charset or "utf-8") for part in message.attachments if is_calendar_part(part)
    ]
    return max(texts, key=lambda text: "\nMETHOD:REQUEST" in text, default="")


class InvitationPlanner:
    def __init__(self, repository: CalendarRepository, planner: ChangePlanner) -> None:
        self._repository = repository
        self._planner = planner

    def describe_invitation(self, context: Context, message: ParsedMessage) -> str:
        try:
            invitation = run_in_worker(context.stopped, parse_invitation, find_calendar_text(message))
        except ToolCancelledError:
            raise
        except (ToolError, DocumentParseError) as error:
            return f"The calendar attachment cannot be read. {error}"
        warnings = self._repository.sync_accounts(context).warnings
        resource_id = self._find_resource_id(invitation)
        heading = _HEADINGS.get(invitation.method, "Calendar event")
        occurrence = invitation.occurrence and replace(invitation.occurrence, resource_id=resource_id)
        if occurrence and invitation.method == "REQUEST" and occurrence.details.sequence:
            heading = "Updated invitation"
        lines = [f"{heading} (times are in {get_local_zone()}):"]
        if occurrence:
            attendees = ", ".join(f"{item} ({item.status.lower()})" for item in occurrence.details.attendees)
            values = dict(previews.build_detail_pairs(None, occurrence)) | {"Attendees": attendees}
            lines += [f"{label}: {' '.join(value.split())}" for label, value in values.items() if value]
            if occurrence.recurrence_id:
                lines.append("It concerns one occurrence of a series.")
        if resource_id:
            lines.append(f"It is in the calendar as id={occurrence.event_id if occurrence else resource_id}")
        if occurrence and invitation.method not in ("CANCEL", "REPLY"):
            lines += self._describe_clashes(context, invitation, occurrence)
        if invitation.other_event_count:
            lines.append(f"The attachment has {format_count(invitation.other_event_count, 'more event')}.")
        if invitation.method == "REQUEST":
            lines.append("respond_to_invitation answers it.")
        return "\n".join([*lines, *warnings])

    def plan_response(self, context: Context, mail_id: str, response: Response) -> Plan:
        mail_service = get_mail_service(self._repository.kit)
        loaded = load_message(mail_service.id_registry, mail_id)
        if not (text := find_calendar_text(loaded.parsed)):
            raise ToolError("That mail holds no invitation. Answer it with send_mail.")
        invitation = run_in_worker(context.stopped, parse_invitation, text)
        occurrence = invitation.occurrence
        if invitation.method != "REQUEST" or not (occurrence and invitation.uid and occurrence.details.organizer):
            kind = "a cancellation" if invitation.method == "CANCEL" else "an event that asks for no response"
            raise ToolError(f"That mail holds {kind}. Use save_event or delete_event to change the calendar.")
        organizer = occurrence.details.organizer
        mail_account = mail_service.id_registry.get_account(loaded.mailbox)
        failures = self._repository.sync_accounts(context).failures
        own_addresses = self._repository.get_own_addresses()
        if organizer.address in own_addresses:
            raise ToolError("The user is the organizer of this event, so there is nobody to respond to.")
        invited_addresses = [item.address for item in occurrence.details.attendees if item.address in own_addresses]
        address = mail_account.settings.address.lower()
        address = invited_addresses[0] if invited_addresses and address not in invited_addresses else address
        status = _STATUSES[response]
        reply_text = run_in_worker(context.stopped, build_reply, text, address, status)
        reply = ItipMessage("REPLY", (organizer,), reply_text, status.capitalize())
        mail = build_itip_mail(mail_account, reply, occurrence)
        mail = replace(mail, references=tuple(loaded.parsed.headers.get_message_ids("message-id")[:1]))
        if any(
            (earlier.subject, earlier.to) == (mail.subject, mail.to)
            for plan in context.pending_plans
            if isinstance(plan, EventPlan)
            for earlier in plan.change.mails
        ):
            raise ToolError("An earlier call in this reply gives the same response, so this one was dropped.")
        notes = list(failures)
        if organizer.address not in (sender.lower() for _, sender in loaded.parsed.headers.get_addresses("from")):
            notes.append(f"The response goes to the organizer, {organizer.address}, who did not send this mail.")
        occurrence = replace(occurrence, resource_id=self._find_resource_id(invitation))
        change = EventChange(
            f"{_VERBS[response]} the invitation “{occurrence.details.title}”",
            f"Responded {status.lower()} to “{occurrence.details.title}”.",
            before=occurrence if response == "decline" else None,
            after=None if response == "decline" else occurrence,
            details=[("Response", f"{status.capitalize()}, as {address}")],
            notes=notes,
            mail_account=mail_account,
            mails=[mail],
            replaces_series=not occurrence.recurrence_id,
        )
        if location := self._find_location(context, invitation, address, can_create=response != "decline"):
            filed = run_in_worker(
                context.stopped,
                file_response,
                text,
                location.resource and location.resource.text,
                address,
                status,
                is_scheduling=location.account.get_principal().is_scheduling,
            )
            event_id = replace(occurrence, resource_id=location.resource_id).event_id
            change = replace(
                change,
                writes=[location.build_write(filed.text)],
                details=[*change.details, ("Calendar", location.collection.name)],
                result_text=f"{change.result_text} It is in {location.collection.name} as id={event_id}",
            )
            if filed.is_server_scheduled:
                change = replace(change, mail_account=None, mails=(), server_recipients=[organizer])
        elif response != "decline":
            change = replace(change, notes=[*notes, "The event is not added to any calendar."])
        return replace(
            self._planner.build_plan(context, change),
            fields=(FormField("response", "Response", response, "choice", tuple(_STATUSES)),),
            revise=lambda values: self.plan_response(context, mail_id, _parse_response(values["response"])),
        )

    def _find_resource_id(self, invitation: Invitation) -> str:
        matches = self._repository.cache.find_resources(uid=invitation.uid)
        return compute_resource_id(*matches[0]) if matches else ""

    def _find_location(
        self, context: Context, invitation: Invitation, address: str, *, can_create: bool
    ) -> EventLocation | None:
        """Return the event's location, or None if it is in a read-only calendar or no calendar is available."""
        try:
            for collection, url in self._repository.cache.find_resources(uid=invitation.uid):
                return self._planner.load_location(context, collection, url) if collection.is_writable else None
            location = self._planner.choose_location(preferred_address=address)
            location.account.get_principal()
        except ToolError:  # the response does not need a calendar, and the plan's notes report the failure
            return None
        return location if can_create else None

    def _describe_clashes(self, context: Context, invitation: Invitation, occurrence: Occurrence) -> list[str]:
        if not self._repository.cache.has_synced_calendar():
            return ["Clashes are unknown, because no calendar is available."]
        occurrences = invitation.upcoming or (occurrence,)
        starts, ends = zip(*(item.timestamps for item in occurrences), strict=True)
        others = [
            other
            for other in self._repository.list_occurrences(context, min(starts), max(ends) + 1)
            if other.resource_id != occurrence.resource_id
        ]
        own_addresses = self._repository.get_own_addresses()
        clashes = [clash for item in occurrences for clash in previews.find_clashes(item, others, own_addresses)]
        period = f" in its next {format_count(len(occurrences), 'occurrence')}" if invitation.upcoming else ""
        return [f"Clashes{period}: {'; '.join(previews.format_clashes(list(dict.fromkeys(clashes)))) or 'none'}"]


def _parse_response(text: str) -> Response:
    for response in _STATUSES:
        if response == text:
            return response
    raise ToolError(f"The response must be one of {', '.join(_STATUSES)}.")

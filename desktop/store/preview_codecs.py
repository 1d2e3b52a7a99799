"""The stored JSON form of each preview kind. `codec.py` explains how to change the format."""

from typing import cast

from desktop.agent.approval.previews import (
    ChangeListPreview,
    ChangeRow,
    CommandPreview,
    DetailsPreview,
    DiffPreview,
    EventDay,
    EventPreview,
    EventSpan,
    FormField,
    FormPreview,
    MailPreview,
    Preview,
)
from desktop.agent.messages import (
    JsonObject,
)
from desktop.store.codec import Codec, CodecTable, encode_optional_field


def _encode_change_row(row: ChangeRow) -> JsonObject:
    return {
        "text": row.text,
        "after": row.destination,
        "detail": row.detail,
        "group": row.group,
        "patch": row.patch,
        **encode_optional_field("depends_on", row.depends_on, ()),
        **encode_optional_field("mail", PREVIEW_CODECS.encode_value(row.mail)[1] if row.mail else None, None),
    }


def _decode_change_row(body: JsonObject) -> ChangeRow:
    return ChangeRow(
        text=body["text"],
        destination=body["after"],
        detail=body["detail"],
        group=body["group"],
        patch=body["patch"],
        depends_on=tuple(body.get("depends_on", ())),
        mail=cast("MailPreview", PREVIEW_CODECS.decode_value("mail", body["mail"])) if "mail" in body else None,
    )


def _encode_event_day(day: EventDay) -> JsonObject:
    spans = [[span.title, span.start_minute, span.end_minute, span.role] for span in day.spans]
    return {"label": day.label, "date": day.date_text, "spans": spans}


def _decode_event_day(body: JsonObject) -> EventDay:
    spans = tuple(
        EventSpan(title=title, start_minute=start, end_minute=end, role=role)
        for title, start, end, role in body["spans"]
    )
    return EventDay(label=body["label"], date_text=body["date"], spans=spans)


def _encode_form_field(field: FormField) -> JsonObject:
    return {
        "name": field.name,
        "label": field.label,
        "value": field.value,
        "shape": field.input_type,
        "choices": field.choices,
        "required": field.is_required,
    }


def _decode_form_field(body: JsonObject) -> FormField:
    return FormField(
        name=body["name"],
        label=body["label"],
        value=body["value"],
        input_type=body["shape"],
        choices=tuple(body["choices"]),
        is_required=body["required"],
    )


PREVIEW_CODECS = CodecTable[Preview](
    Codec(
        "diff",
        DiffPreview,
        lambda diff: {
            "patch": diff.patch,
            "added": diff.added_line_count,
            "removed": diff.removed_line_count,
            **encode_optional_field("layout", diff.layout, "lines"),
        },
        lambda body: DiffPreview(
            patch=body["patch"],
            added_line_count=body["added"],
            removed_line_count=body["removed"],
            layout=body.get("layout", "lines"),
        ),
    ),
    Codec(
        "changes",
        ChangeListPreview,
        lambda changes: {"summary": changes.summary, "rows": [_encode_change_row(row) for row in changes.rows]},
        lambda body: ChangeListPreview(summary=body["summary"], rows=tuple(map(_decode_change_row, body["rows"]))),
    ),
    Codec(
        "mail",
        MailPreview,
        lambda mail: {
            "sender": mail.sender,
            "to": mail.to,
            "subject": mail.subject,
            "body": mail.body,
            "cc": mail.cc,
            "bcc": mail.bcc,
            "attachments": mail.attachments,
            "unfamiliar": mail.unknown_recipients,
            **({"html": mail.html} if mail.html else {}),
        },
        lambda body: MailPreview(
            sender=body["sender"],
            to=tuple(body["to"]),
            subject=body["subject"],
            body=body["body"],
            cc=tuple(body["cc"]),
            bcc=tuple(body["bcc"]),
            attachments=tuple(body["attachments"]),
            unknown_recipients=tuple(body["unfamiliar"]),
            html=body.get("html", ""),
        ),
    ),
    Codec(
        "command",
        CommandPreview,
        lambda command: {"command": command.command, "folder": command.working_directory},
        lambda body: CommandPreview(command=body["command"], working_directory=body["folder"]),
    ),
    Codec(
        "details",
        DetailsPreview,
        lambda details: {"pairs": details.pairs},
        lambda body: DetailsPreview(pairs=tuple((label, value) for label, value in body["pairs"])),
    ),
    Codec(
        "event",
        EventPreview,
        lambda event: {
            "pairs": event.pairs,
            "days": [_encode_event_day(day) for day in event.days],
            "clashes": event.clashes,
            "recipients": event.recipients,
        },
        lambda body: EventPreview(
            pairs=tuple((label, value) for label, value in body["pairs"]),
            days=tuple(map(_decode_event_day, body["days"])),
            clashes=tuple(body["clashes"]),
            recipients=tuple(body["recipients"]),
        ),
    ),
    Codec(
        "form",
        FormPreview,
        lambda form: {"message": form.message, "fields": [_encode_form_field(field) for field in form.fields]},
        lambda body: FormPreview(message=body["message"], fields=tuple(map(_decode_form_field, body["fields"]))),
    ),
)

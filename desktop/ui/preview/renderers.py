"""Factories for the widget of each preview type, and for forms."""

from collections.abc import Callable, Iterable, Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QBoxLayout, QCheckBox, QGridLayout, QWidget

from desktop.agent.approval.previews import (
    ChangeListPreview,
    CommandPreview,
    DetailsPreview,
    DiffPreview,
    EventPreview,
    FormField,
    FormPreview,
    MailPreview,
    Preview,
    escape_invisible,
    escape_single_line,
)
from desktop.application.files import FileService
from desktop.ui.preview.change_list import ChangeList
from desktop.ui.preview.document_diff import create_diff_view
from desktop.ui.preview.event_view import EventDaysView
from desktop.ui.preview.long_text import (
    MAX_VISIBLE_ROWS,
    LongTextView,
    WrappingLabel,
    iter_plain_lines,
)
from desktop.ui.preview.mail_widgets import AddressCompleter, FormattedBodyView, add_file_picker
from desktop.ui.widgets.controls import (
    STRETCH,
    Frame,
    Label,
    create_check_box,
    create_column,
    create_combo_box,
    create_line_edit,
    create_row,
    create_text_edit,
    set_line_count,
)
from desktop.ui.widgets.theme import scale_pixels
from desktop.ui.widgets.wheel_filter import disable_wheel_editing

# A short label is placed beside its field, so that a whole mail form fits in the window.
MAX_INLINE_LABEL_CHARACTERS = 8
MIN_EDITOR_LINES = 6
MAX_CHECK_BOX_LABEL_CHARACTERS = 50  # QCheckBox cannot wrap its text, so a longer label is a separate widget.


def create_preview_widget(
    preview: Preview,
    skipped_rows: set[int] | None = None,
    on_change: Callable[[], None] = lambda: None,
    max_rows: int = MAX_VISIBLE_ROWS,
    file_service: FileService | None = None,
) -> QWidget:
    """Create the widget for `preview`, which scrolls beyond about `max_rows` rows.

    For a change list, `skipped_rows` is updated in place and `on_change` is called when a check box is toggled.
    """
    match preview:
        case DiffPreview() if preview.patch:
            return create_diff_view(preview, max_rows)
        case DiffPreview():
            return Frame(layout=create_row(Label("No text changes.", "muted"), margins=(14, 4, 14, 4)))
        case ChangeListPreview():
            return ChangeList(preview, skipped_rows, on_change, max_rows, file_service)
        case MailPreview():
            return _create_mail_preview(preview, max_rows)
        case CommandPreview():
            return create_labeled_grid(
                [("Folder", escape_single_line(preview.working_directory)), ("Command", preview.command)],
                monospace=True,
            )
        case DetailsPreview():
            return create_labeled_grid(preview.pairs or [("Arguments", "none")])
        case EventPreview():
            return _create_event_preview(preview)
        case FormPreview():
            return LongTextView("Question", iter_plain_lines(preview.message), monospace=False)


def create_labeled_grid(pairs: Iterable[tuple[str, str | QWidget]], monospace: bool = False) -> QWidget:
    """Create a two-column grid from (label, text or widget) `pairs`."""
    grid = QGridLayout()
    grid.setContentsMargins(14, 0, 0, 0)
    grid.setSpacing(0)
    grid.setColumnStretch(1, 1)
    grid.setColumnMinimumWidth(0, scale_pixels(52))
    for index, (name, value) in enumerate(pairs):
        label = Label(escape_single_line(name)[:40], "muted")
        label.setFixedHeight(scale_pixels(23 if monospace else 26))
        grid.addWidget(label, index, 0, Qt.AlignmentFlag.AlignTop)
        grid.addWidget(
            LongTextView(name, iter_plain_lines(value), monospace=monospace) if isinstance(value, str) else value,
            index,
            1,
        )
    return Frame(layout=grid)


def _create_event_preview(event: EventPreview) -> QWidget:
    lists = (("Notifies", event.recipients), ("Clashes with", event.clashes))
    pairs = [
        *((label, value if label == "Notes" else escape_single_line(value)) for label, value in event.pairs),
        *((label, "\n".join(map(escape_single_line, values))) for label, values in lists if values),
    ]
    return Frame(layout=create_column(create_labeled_grid(pairs), Frame("rule"), EventDaysView(event.days), spacing=4))


def _create_mail_preview(mail: MailPreview, max_rows: int) -> QWidget:
    def create_recipient_cell(label: str, addresses: Sequence[str]) -> str | QWidget:
        if not set(addresses) & set(mail.unknown_recipients):
            return escape_single_line(", ".join(addresses))
        known_addresses = escape_single_line(
            ", ".join(address for address in addresses if address not in mail.unknown_recipients)
        )
        row_items = [
            _create_unknown_recipient_row(label, address) for address in addresses if address in mail.unknown_recipients
        ]
        return Frame(
            layout=create_column(
                LongTextView(label, iter_plain_lines(known_addresses), monospace=False) if known_addresses else None,
                *row_items,
                spacing=2,
            )
        )

    recipient_lists = [("To", mail.to), ("Cc", mail.cc), ("Bcc", mail.bcc)]
    headers = [
        ("From", escape_single_line(mail.sender)),
        *((label, create_recipient_cell(label, addresses)) for label, addresses in recipient_lists if addresses),
    ]
    headers += [("Subject", escape_single_line(mail.subject))]
    if mail.attachments:
        headers += [("Attached", "\n".join(map(escape_single_line, mail.attachments)))]
    body_rows = max(6, max_rows - len(headers))
    body = (
        FormattedBodyView(mail.html, body_rows)
        if mail.html
        else LongTextView("Body", iter_plain_lines(mail.body), monospace=False, max_rows=body_rows)
    )
    return Frame(layout=create_column(create_labeled_grid(headers), Frame("rule"), body))


def _create_unknown_recipient_row(label: str, address: str) -> QWidget:
    text_view = LongTextView(label, iter_plain_lines(escape_single_line(address)), monospace=False)
    text_view.setAccessibleDescription("New recipient")
    row_layout = create_row(Label("New recipient", "pill-pending"), text_view, spacing=0, margins=(14, 0, 0, 2))
    row_layout.setStretch(1, 1)
    return Frame(layout=row_layout)


def create_form_widget(
    fields: Sequence[FormField], values: dict[str, str], on_change: Callable[[], None] = lambda: None
) -> QWidget:
    """Create a control for each of `fields`. An edit updates `values` in place and calls `on_change`."""
    row_items = []
    for field in fields:
        if field.input_type == "choice" and field.value not in field.choices:
            values.setdefault(field.name, field.choices[0] if field.is_required and field.choices else "")
        values.setdefault(field.name, field.value or ("false" if field.input_type == "switch" else ""))
        control = _create_field_control(field, values, on_change)
        label = Label(escape_invisible(field.label) + (" *" if field.is_required else ""), "meta", wrap=True)
        if field.input_type == "switch":
            row_items.append(_create_switch_row(control, field.label))
        elif field.input_type != "text" and len(field.label) <= MAX_INLINE_LABEL_CHARACTERS:
            label.setFixedWidth(scale_pixels(64))
            row_items.append(create_row(label, control))
        else:
            row_items.append(create_column(label, control, spacing=3))
    form = Frame(layout=create_column(*row_items, spacing=6, margins=(14, 6, 14, 6)))
    disable_wheel_editing(form)
    return form


def _create_switch_row(control: QWidget, label: str) -> QBoxLayout:
    if len(label) <= MAX_CHECK_BOX_LABEL_CHARACTERS or not isinstance(control, QCheckBox):
        return create_row(control, STRETCH)
    control.setText("")
    row_layout = create_row(control, WrappingLabel(escape_invisible(label), ""), spacing=0)
    row_layout.setStretch(1, 1)
    return row_layout


def _create_field_control(field: FormField, values: dict[str, str], on_change: Callable[[], None]) -> QWidget:
    def store_value(value: str) -> None:
        values[field.name] = value
        on_change()

    name = escape_single_line(field.label)
    value = values[field.name]
    if field.input_type == "switch":
        return create_check_box(name, value == "true", lambda is_checked: store_value(str(is_checked).lower()))
    if field.input_type == "choice":
        blank_options = [] if field.is_required or field.value in field.choices else [""]
        options = {option: escape_single_line(option) for option in (*blank_options, *field.choices)}
        return create_combo_box(name, options, value, store_value)
    if field.input_type in ("line", "addresses"):
        line_edit = create_line_edit(name, value)
        if field.input_type == "addresses":
            AddressCompleter(field.choices, line_edit)
        line_edit.textChanged.connect(store_value)
        return line_edit
    text_edit = create_text_edit(name, value, role="" if field.name == "body" else "mono")

    def update_height() -> None:
        text = text_edit.toPlainText()
        line_count = max(MIN_EDITOR_LINES, text.count("\n") + len(text) // 90 + 2)
        set_line_count(text_edit, min(MAX_VISIBLE_ROWS, line_count))

    update_height()
    text_edit.textChanged.connect(update_height)
    # toPlainText() would convert no-break spaces to ordinary spaces.
    text_edit.textChanged.connect(lambda: store_value(text_edit.document().toRawText().replace("\u2029", "\n")))
    return add_file_picker(text_edit) if field.input_type == "files" else text_edit

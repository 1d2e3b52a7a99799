"""The card for a pending approval. It never takes the focus, so keystrokes meant for the composer cannot reach it."""

import math
import re
import time
from functools import partial
from typing import cast

from PySide6.QtCore import QModelIndex, Qt, QTimer
from PySide6.QtGui import QFontMetrics, QKeyEvent
from PySide6.QtWidgets import QApplication, QBoxLayout, QLineEdit, QPlainTextEdit, QRadioButton, QTableView, QWidget

from desktop.agent.approval.previews import (
    ChangeListPreview,
    DiffPreview,
    FormPreview,
    MailPreview,
    escape_invisible,
    escape_single_line,
)
from desktop.agent.approval.requests import ApprovalItem, ApprovalRequest, ApprovalResponse, ApprovalScope
from desktop.ui.chat.cards.components import ExpanderButton
from desktop.ui.chat.cards.headings import create_line_count_labels, create_mail_summary, get_approval_icon
from desktop.ui.chat.rendering.row_widget import RowWidget
from desktop.ui.chat.timeline.rows import ApprovalRow
from desktop.ui.preview.grid import get_cell_address
from desktop.ui.preview.long_text import WrappingLabel
from desktop.ui.preview.renderers import create_form_widget, create_preview_widget
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    ElidedLabel,
    Frame,
    Icon,
    Label,
    LayoutItem,
    create_check_box,
    create_column,
    create_line_edit,
    create_row,
)
from desktop.ui.widgets.theme import create_font, scale_pixels

MAX_EXPANDED_ITEMS = 3  # If a card has more items than this, its diffs, mails and change lists start collapsed.
NARROW_WIDTH_PIXELS = 470  # Below this width, horizontal groups are stacked vertically.
RESERVED_HEIGHT_PIXELS = 430  # The window height that is not available to previews.
_SCOPE_LABELS = {"once": "Just this once", "chat": "Allow for this chat", "always": "Always allow here"}


class ApprovalWidget(RowWidget):
    """Shows an `ApprovalRequest` and submits the user's response. All input state is stored in `model`."""

    model: ApprovalRow
    _previous_edit_index: int | None = None

    @property
    def request(self) -> ApprovalRequest:
        return self.model.approval_event.request

    def _get_layout_limits(self) -> tuple[bool, int]:
        """Return whether the card is narrow, and how many preview rows fit with its title and buttons visible."""
        is_narrow = (self.parentWidget() or self).width() < scale_pixels(NARROW_WIDTH_PIXELS)
        available_height = self.window().height() - scale_pixels(RESERVED_HEIGHT_PIXELS)
        return is_narrow, available_height // scale_pixels(22)

    def fit_to_width(self, width: int) -> int:
        is_narrow, max_rows = self._get_layout_limits()
        # A height change does not rebuild the card during an edit, because that would reset the text cursor.
        if is_narrow != self._is_narrow or (
            max_rows != self._max_preview_rows and self.model.edited_item_index is None
        ):
            self.refresh_content()
        return super().fit_to_width(width)

    def refresh_content(self) -> None:
        self._is_narrow, self._max_preview_rows = self._get_layout_limits()
        focused_widget = QApplication.focusWidget()
        focused_name = focused_widget.accessibleName() if focused_widget and self.isAncestorOf(focused_widget) else ""
        if focused_name:
            self.setFocus()
        self.setAccessibleName(f"Approval: {self.request.title}")
        self.approve_button = Button("Approve", self._approve_request, "primary")
        self.count_label = Label(role="meta", wrap=True)
        self.toggle_all_button = Button("Untick all", self._toggle_all_items, "small")
        self._headings: dict[int | None, ExpanderButton] = {}
        layout_items = self._create_countdown_view() if self.request.countdown_seconds else self._create_request_view()
        self.set_content(Frame("asking", create_column(*layout_items, spacing=0)))
        self._update_selection_state()
        if focused_name not in ("", "Approve"):
            for widget in reversed(self.findChildren(QWidget)):
                if widget.accessibleName() == focused_name and widget.isVisibleTo(self):
                    widget.setFocus()
                    break
        edited_index = self._previous_edit_index
        self._previous_edit_index = self.model.edited_item_index
        # When an edit ends, scroll to the edited item, which on a long card is far above the buttons.
        if self.model.edited_item_index is None and edited_index in self._headings:
            heading = self._headings[edited_index]
            QTimer.singleShot(0, heading, lambda: self.chat_actions.scroll_up_to(heading))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Close the open editor or reason field on Esc. If propagated, Esc would stop the turn and remove the card."""
        if event.key() == Qt.Key.Key_Escape and self.model.edited_item_index is not None:
            self._set_edited_item(None)
        elif event.key() == Qt.Key.Key_Escape and self.model.denial_reason is not None:
            self._toggle_reason_field()
        else:
            super().keyPressEvent(event)

    def _create_header(self, status_label: Label) -> QBoxLayout:
        title = WrappingLabel(self.request.title, "title")
        title.setMaximumWidth(
            QFontMetrics(create_font(14, 600)).horizontalAdvance(self.request.title) + scale_pixels(4)
        )
        count_labels = create_line_count_labels(self.request.items)
        header = create_row(
            Icon(get_approval_icon(self.request.items), "text"),
            title,
            *count_labels,
            STRETCH,
            status_label,
            margins=(14, 12, 12, 11),
        )
        header.setStretch(1, 100)
        return header

    def _create_countdown_view(self) -> list[LayoutItem]:
        def update_countdown() -> None:
            remaining_seconds = math.ceil(self.request.countdown_seconds - (time.monotonic() - self.model.requested_at))
            status_label.setText(f"{'Sending' if has_mail else 'Going ahead'} in {max(remaining_seconds, 0)} s")

        has_mail = any(isinstance(item.preview, MailPreview) for item in self.request.items)
        status_label = Label(role="pill-pending")
        timer = QTimer(status_label, interval=250)
        timer.timeout.connect(update_countdown)
        timer.start()
        update_countdown()
        note_label = Label("Approved. You can still take it back.", "meta", wrap=True)
        approve_button = Button("Do it now", partial(self._submit_response, ApprovalResponse("approve")))
        undo_button = Button("Undo", self._deny_request, icon="undo")
        return [
            self._create_header(status_label),
            Frame("rule"),
            self._create_footer("clock", note_label, approve_button, undo_button),
        ]

    def _create_request_view(self) -> list[LayoutItem]:
        is_form = isinstance(self.request.items[0].preview, FormPreview)
        status_label = Label("Needs your answer" if is_form else "Needs your approval", "pill-pending")
        layout_items: list[LayoutItem] = [self._create_header(status_label)]
        for index, item in enumerate(self.request.items):
            # An edit hides the other items, so that Save stays close and no other Edit button discards the input.
            if self.model.edited_item_index in (None, index):
                layout_items += self._create_item_section(index, item)
        if self.model.error_message:
            error_label = Label(escape_invisible(self.model.error_message), "error", wrap=True)
            layout_items.append(create_row(error_label, margins=(14, 0, 14, 8)))
        layout_items.append(Frame("rule"))
        if self.model.edited_item_index is not None:
            return [*layout_items, self._create_edit_footer()]
        return [*layout_items, *self._create_response_controls()]

    def _create_item_section(self, index: int, item: ApprovalItem) -> list[LayoutItem]:
        has_single_item = len(self.request.items) == 1
        indented_margins = (scale_pixels(26) + 16, 0, 14, 7)
        layout_items: list[LayoutItem] = [Frame("rule")]
        if not has_single_item and self.model.edited_item_index is not None:
            title_label = ElidedLabel(escape_single_line(item.title), "strong")
            layout_items.append(create_row(title_label, margins=(14, 10, 14, 0)))
        elif not has_single_item:
            layout_items.append(self._create_item_heading(index, item))
        if has_single_item or self._is_item_expanded(index):
            layout_items.append(create_column(*self._create_item_body(index, item), spacing=4, margins=(0, 6, 0, 6)))
        elif isinstance(item.preview, MailPreview):
            layout_items.append(create_column(*create_mail_summary(item.preview), spacing=2, margins=indented_margins))
        if item.warning:
            same_warning_count = sum(other_item.warning == item.warning for other_item in self.request.items)
            # A warning that more than half of the items share is shown only in the footer.
            if 2 * same_warning_count <= len(self.request.items):
                warning_label = Label(escape_single_line(item.warning), "warning", wrap=True)
                layout_items.append(create_row(warning_label, margins=indented_margins))
        return layout_items

    def _create_edit_footer(self) -> QBoxLayout:
        note_label = Label("You will see the result before anything runs.", "meta", wrap=True)
        save_button = Button("Save", self._submit_edit, "primary")
        cancel_button = Button("Cancel", partial(self._set_edited_item, None))
        return self._create_footer("pencil", note_label, save_button, cancel_button)

    def _create_response_controls(self) -> list[LayoutItem]:
        request = self.request
        first_preview = request.items[0].preview
        layout_items: list[LayoutItem] = []
        if len(request.items) > MAX_EXPANDED_ITEMS:
            # The label repeats the title, which may be scrolled out of view.
            layout_items.append(create_row(self.count_label, self.toggle_all_button, margins=(14, 8, 8, 0)))
        elif isinstance(first_preview, FormPreview) and any(field.is_required for field in first_preview.fields):
            # The label names the empty required field, which may be scrolled out of view.
            layout_items.append(create_row(self.count_label, margins=(14, 8, 8, 0)))
        if len(request.scopes) > 1:
            layout_items.append(self._create_scope_selector())
        if self.model.denial_reason is not None:
            reason_edit = create_line_edit("Reason", self.model.denial_reason, "Tell Sayso why, or what to do instead")
            reason_edit.textChanged.connect(partial(setattr, self.model, "denial_reason"))
            reason_edit.returnPressed.connect(self._deny_request)
            layout_items.append(create_row(reason_edit, margins=(14, 12, 12, 0)))
        buttons = [self.approve_button]
        if len(request.items) == 1 and self._is_item_editable(0):
            buttons.append(Button("Edit", partial(self._set_edited_item, 0)))
        buttons.append(Button("Deny", self._deny_request))
        if request.call_ids:
            buttons.append(Button("Deny with a reason", self._toggle_reason_field, "icon", icon="more"))
        return [*layout_items, self._create_footer(*self._create_footer_note(), *buttons)]

    def _create_footer(self, icon: str, note_label: Label, *buttons: QWidget | None) -> QBoxLayout:
        note_row = create_row(Icon(icon, "pending" if icon == "warning" else "muted", 14), note_label)
        note_row.setStretch(1, 1)
        if self._is_narrow:
            return create_column(note_row, create_row(STRETCH, *buttons), margins=(14, 12, 12, 12))
        footer = create_row(note_row, *buttons, margins=(14, 12, 12, 12))
        footer.setStretch(0, 1)
        return footer

    def _create_footer_note(self) -> tuple[str, Label]:
        warnings = [escape_single_line(item.warning) for item in self.request.items if item.warning]
        if sentences := dict.fromkeys(sentence for warning in warnings for sentence in re.split(r"(?<=\.) ", warning)):
            return "warning", Label(" ".join(list(sentences)[:6]), "warning", wrap=True)
        if self.request.is_undoable:
            return "undo", Label("Nothing changes until you approve. You can undo it later.", "meta", wrap=True)
        return "shield", Label("Nothing happens until you approve.", "meta", wrap=True)

    def _is_item_expanded(self, index: int) -> bool:
        is_large_preview = isinstance(self.request.items[index].preview, DiffPreview | MailPreview | ChangeListPreview)
        return self.model.expanded_items.get(
            index, not is_large_preview or len(self.request.items) <= MAX_EXPANDED_ITEMS
        )

    def _is_item_editable(self, index: int) -> bool:
        return index < len(self.request.fields) and bool(self.request.fields[index])

    def _create_item_heading(self, index: int, item: ApprovalItem) -> QBoxLayout:
        def on_check_toggled(is_checked: bool) -> None:
            if is_checked:
                self.model.skipped_items.discard(index)
            else:
                self.model.skipped_items.add(index)
            self._update_selection_state()

        def toggle_expanded() -> None:
            self.model.expanded_items[index] = not self._is_item_expanded(index)
            self.chat_actions.stop_auto_scroll()
            self.invalidate_row()

        title = escape_single_line(item.title)
        check_box = create_check_box(f"Include: {title}", index not in self.model.skipped_items, on_check_toggled)
        check_box.setText("")
        new_recipient_label = (
            Label("New recipient", "pill-pending")
            if isinstance(item.preview, MailPreview) and item.preview.unknown_recipients
            else None
        )
        heading = self._headings[index] = ExpanderButton(
            title,
            self._is_item_expanded(index),
            toggle_expanded,
            ElidedLabel(title, "strong"),
            *create_line_count_labels([item]),
            STRETCH,
            new_recipient_label,
        )
        if heading_layout := heading.layout():
            heading_layout.setContentsMargins(4, 0, 6, 0)
        edit_button = (
            Button("Edit", partial(self._set_edited_item, index), "small") if self._is_item_editable(index) else None
        )
        return create_row(check_box, heading, edit_button, spacing=0, margins=(14, 0, 8, 0))

    def _create_item_body(self, index: int, item: ApprovalItem) -> list[LayoutItem]:
        if self.model.edited_item_index == index:
            return [create_form_widget(self.request.fields[index], self.model.values)]
        expanded_count = len(self.request.items) if len(self.request.items) <= MAX_EXPANDED_ITEMS else 1
        max_rows = max(5, self._max_preview_rows // expanded_count)
        preview = create_preview_widget(
            item.preview,
            self.model.skipped_rows.setdefault(index, set()),
            self._update_selection_state,
            max_rows,
            self.chat_actions.file_service,
        )
        if isinstance(item.preview, DiffPreview) and self._is_item_editable(index):
            for grid in preview.findChildren(QTableView):
                grid.doubleClicked.connect(partial(self._edit_cell, index))
        if isinstance(item.preview, FormPreview):
            return [preview, create_form_widget(item.preview.fields, self.model.values, self._update_selection_state)]
        return [preview]

    def _create_scope_selector(self) -> QBoxLayout:
        buttons = []
        for scope in self.request.scopes:
            button = QRadioButton(_SCOPE_LABELS[scope])
            buttons.append(button)
            button.setAccessibleName(_SCOPE_LABELS[scope])
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            button.setChecked(scope == (self.model.scope or self.request.scopes[0]))
            button.toggled.connect(partial(self._choose_scope, scope))
        self.grant_label = Label(
            f"Sayso may then {escape_single_line(self.request.grant_description)} without asking.", "meta", wrap=True
        )
        size_policy = self.grant_label.sizePolicy()
        size_policy.setRetainSizeWhenHidden(True)  # Showing the label must not move the buttons.
        self.grant_label.setSizePolicy(size_policy)
        if (self.model.scope or self.request.scopes[0]) == "once":
            self.grant_label.hide()
        choices_layout = (
            create_column(*buttons, spacing=4) if self._is_narrow else create_row(*buttons, STRETCH, spacing=16)
        )
        return create_column(choices_layout, self.grant_label, spacing=6, margins=(14, 12, 14, 0))

    def _choose_scope(self, scope: ApprovalScope, is_checked: bool) -> None:
        if is_checked:
            self.model.scope = scope
            self.grant_label.setVisible(scope != "once")

    def _get_skipped_items(self) -> frozenset[int]:
        """Return the indexes of the items that are unchecked or whose rows are all unchecked."""
        return frozenset(self.model.skipped_items) | {
            index
            for index, row_indexes in self.model.skipped_rows.items()
            if row_indexes
            and isinstance(preview := self.request.items[index].preview, ChangeListPreview)
            and len(row_indexes) == len(preview.rows)
        }

    def _update_selection_state(self) -> None:
        self.chat_actions.record_ticks(self.model)
        first_preview = self.request.items[0].preview
        fields = first_preview.fields if isinstance(first_preview, FormPreview) else ()
        missing_labels = [
            escape_single_line(field.label)
            for field in fields
            if field.is_required and not self.model.values.get(field.name)
        ]
        item_count = len(self.request.items)
        skipped_count = len(self._get_skipped_items())
        self.approve_button.setEnabled(skipped_count < item_count and not missing_labels)
        if missing_labels:
            self.count_label.setText(f"Still to fill in: {missing_labels[0]}")
        elif fields:
            self.count_label.setText("")
        else:
            checked_text = f"{item_count - skipped_count} of {item_count}" if skipped_count else "all"
            self.count_label.setText(f"{self.request.title}: {checked_text} ticked")
        self.toggle_all_button.set_label("Tick all" if self.model.skipped_items else "Untick all")

    def _toggle_all_items(self) -> None:
        self.model.skipped_items = set() if self.model.skipped_items else set(range(len(self.request.items)))
        self.invalidate_row()

    def _toggle_reason_field(self) -> None:
        self.model.denial_reason = "" if self.model.denial_reason is None else None
        self.invalidate_row()
        self._focus_first_field(QLineEdit)

    def _set_edited_item(self, index: int | None) -> None:
        self.model.edited_item_index = index
        self.model.values = {}
        self.model.error_message = ""
        if index is not None:
            self.model.expanded_items[index] = True
        self.invalidate_row()
        self._focus_first_field(QPlainTextEdit, QLineEdit)

    def _edit_cell(self, item_index: int, cell_index: QModelIndex) -> None:
        """Open the item's editor, and focus the field of the grid cell at `cell_index` if it has one."""
        address = get_cell_address(cell_index)
        self._set_edited_item(item_index)
        for line_edit in self.findChildren(QLineEdit):
            if line_edit.accessibleName().rpartition("!")[2].upper() == address and line_edit.isVisibleTo(self):
                line_edit.setFocus()
                line_edit.selectAll()

    def _focus_first_field(self, *widget_types: type[QWidget]) -> None:
        """Focus the first visible field of `widget_types`. This is safe because no key in a field approves the card."""
        if field := next(
            (
                widget
                for widget_type in widget_types
                for widget in self.findChildren(widget_type)
                if widget.isVisibleTo(self)
            ),
            None,
        ):
            field.setFocus()

    def _submit_edit(self) -> None:
        (self.focusWidget() or self).setFocus()  # Return the focus to the field, which lost it to the click on Save.
        self._submit_response(
            ApprovalResponse(
                "edit", edited_item_index=self.model.edited_item_index or 0, values=dict(self.model.values)
            )
        )

    def _approve_request(self) -> None:
        skipped_rows = {index: frozenset(indexes) for index, indexes in self.model.skipped_rows.items() if indexes}
        scope = cast(ApprovalScope | None, self.model.scope or None)
        self._submit_response(
            ApprovalResponse(
                "approve",
                scope=scope,
                skipped_items=self._get_skipped_items(),
                skipped_rows=skipped_rows,
                values=dict(self.model.values),
            )
        )

    def _deny_request(self) -> None:
        self._submit_response(ApprovalResponse("deny", (self.model.denial_reason or "").strip()))

    def _submit_response(self, response: ApprovalResponse) -> None:
        if not self.model.is_stale:  # A response must apply only to the request that is on screen.
            self.chat_actions.respond_to_approval(self.model, response)

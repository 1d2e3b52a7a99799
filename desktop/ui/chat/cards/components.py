"""Shared components of the read-only cards."""

import json
import re
from collections.abc import Sequence

from PySide6.QtCore import QSize
from PySide6.QtWidgets import QApplication, QWidget

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.messages import ToolCall
from desktop.ui.chat.rendering.row_widget import RowWidget
from desktop.ui.chat.timeline.rows import DecisionRow, ThinkingRow, ToolCallRow, ToolGroupRow
from desktop.ui.preview.chips import Spinner, create_attachment_chip, create_link_buttons
from desktop.ui.preview.long_text import LongTextView, iter_plain_lines
from desktop.ui.preview.renderers import create_labeled_grid
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    ElidedLabel,
    Frame,
    Handler,
    Icon,
    Label,
    LayoutItem,
    create_column,
    create_row,
)

_STATUS_BADGES = {
    "failed": ("Failed", "pill-error"),
    "refused": ("Refused", "pill-error"),
    "interrupted": ("Interrupted", "pill-error"),
    "denied": ("Denied", "pill"),
    "skipped": ("Set aside", "pill"),
    "stopped": ("Stopped", "pill"),
}
_ID_PATTERN = re.compile(r"^id=\S+ | id=\S+", re.MULTILINE)
_SUBJECT_PATTERN = re.compile(r"^Subject: (.*)", re.MULTILINE)


class ExpanderButton(Button):
    """A full-width button that expands or collapses the content below it."""

    def __init__(self, name: str, is_expanded: bool, on_toggle: Handler, *items: LayoutItem) -> None:
        super().__init__(name, on_toggle, "row")
        self.setAccessibleDescription("Expanded" if is_expanded else "Collapsed")
        self.setLayout(
            create_row(*items, Icon("chevron-down" if is_expanded else "chevron-right"), margins=(14, 0, 11, 0))
        )

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())


class ExpandableRowWidget(RowWidget):
    """The base class of cards that have a heading and a collapsible body."""

    model: ToolCallRow | ToolGroupRow | DecisionRow | ThinkingRow

    def show_card(
        self,
        name: str,
        heading: Sequence[LayoutItem],
        body: Sequence[LayoutItem],
        trailing_widget: QWidget | None = None,
    ) -> None:
        """Replace the card's content, and restore the focus to the matching heading if the card had it."""
        focused_widget = QApplication.focusWidget() or self.window()
        had_focus = self.isAncestorOf(focused_widget)
        heading_button = ExpanderButton(name, self.model.is_expanded, self._toggle_expanded, *heading)
        body_items: list[LayoutItem] = (
            [Frame("rule"), create_column(*body, spacing=2, margins=(0, 4, 0, 4))] if body else []
        )
        heading_row = create_row(
            heading_button, trailing_widget, spacing=0, margins=(0, 0, 6 if trailing_widget else 0, 0)
        )
        self.set_content(Frame("tool", create_column(heading_row, *body_items, spacing=0)))
        if had_focus:
            expander_buttons = [button for button in self.findChildren(ExpanderButton) if button.isVisibleTo(self)]
            next(
                (button for button in expander_buttons if button.accessibleName() == focused_widget.accessibleName()),
                heading_button,
            ).setFocus()

    def _toggle_expanded(self) -> None:
        self.model.is_expanded = not self.model.is_expanded
        self.chat_actions.stop_auto_scroll()
        self.invalidate_row()


def get_call_subject(tool_row: ToolCallRow) -> str:
    """Return the call's first string argument that is not an id, or else the subject in its result, as one line."""
    subject = next((value for _, value in _list_arguments(tool_row.call) if isinstance(value, str)), "")
    if not subject and tool_row.result and (match := _SUBJECT_PATTERN.search(tool_row.result.content, 0, 4000)):
        subject = match[1]
    return escape_single_line(" ".join(subject[:200].split()))


def create_status_widgets(tool_rows: Sequence[ToolCallRow], is_running: bool, title: str = "") -> list[LayoutItem]:
    """Create the status widgets for `tool_rows`.

    A single result's summary is included if `title` is not empty and does not already contain it.
    """
    results = [tool_row.result for tool_row in tool_rows if tool_row.result]
    if len(results) < len(tool_rows):
        status = next((tool_row.status for tool_row in tool_rows if tool_row.is_running), "")
        return (
            [ElidedLabel(escape_single_line(status), "meta"), Spinner()]
            if is_running
            else [Label("Waiting", "pill-pending")]
        )
    if error_result := next((result for result in results if result.is_error), None):
        text, role = _STATUS_BADGES[error_result.status]
        return [Label(f"Partly {text.lower()}" if any(not result.is_error for result in results) else text, role)]
    summary = escape_single_line(results[0].summary)[:40] if title and len(results) == 1 else ""
    return [None if summary in title else Label(summary, "meta"), Icon("check", "added")]


def create_live_output(tool_rows: Sequence[ToolCallRow]) -> list[LayoutItem]:
    """Create a view of the last 10 lines, up to 2,000 characters, of the output of running calls."""
    output_tail = "\n".join("".join(tool_row.output for tool_row in tool_rows).rstrip().split("\n")[-10:])[-2000:]
    return [LongTextView("Output", iter_plain_lines(output_tail))] if output_tail else []


def _list_arguments(call: ToolCall) -> list[tuple[str, object]]:
    """Return the arguments of `call`, except for ids, which mean nothing to the user."""
    return [(name, value) for name, value in (call.arguments or {}).items() if not re.fullmatch(r"(\w+_)?ids?", name)]


def _format_value(value: object, separator: str = "\n") -> str:
    if isinstance(value, dict):
        return separator.join(f"{key}: {_format_value(item, ', ')}" for key, item in value.items())
    if isinstance(value, list):
        return separator.join(_format_value(item, ", ") for item in value)
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def create_call_details(tool_row: ToolCallRow, on_change: Handler, shows_arguments: bool = True) -> list[LayoutItem]:
    """Create the readable or raw form of a call, and a button that switches between them and calls `on_change`."""

    def toggle_raw_form() -> None:
        tool_row.shows_raw_form = not tool_row.shows_raw_form
        on_change()

    result = tool_row.result
    pairs = []
    if tool_row.shows_raw_form:
        arguments = json.dumps(tool_row.call.arguments, indent=2, ensure_ascii=False)
        pairs.append(("Arguments", "not valid JSON" if tool_row.call.arguments is None else arguments))
        if result:
            pairs.append(("Result", f"{result.content}\n{result.annotation}".rstrip()))
    else:
        for name, value in _list_arguments(tool_row.call) if shows_arguments else ():
            pairs.append((name.replace("_", " ").capitalize(), _format_value(value)))
        if result and not result.links and result.status not in ("denied", "skipped"):
            pairs.append(("Result", _ID_PATTERN.sub("", result.content).replace(" | ", " · ")))
    grid = create_labeled_grid(pairs, monospace=tool_row.shows_raw_form)
    toggle_button = Button("Hide raw form" if tool_row.shows_raw_form else "Show raw form", toggle_raw_form, "small")
    toggle_row = create_row(toggle_button, STRETCH, margins=(10, 0, 0, 0))
    if not result:
        return [grid, *create_live_output([tool_row]), toggle_row]
    extra_items = [
        *create_link_buttons(result.links),
        *(create_row(create_attachment_chip(image), STRETCH) for image in result.images),
    ]
    return [
        grid,
        create_column(*extra_items, spacing=2, margins=(14, 0, 14, 0)) if extra_items else None,
        toggle_row,
    ]

"""Read-only cards: a tool call, the model's thinking, and a decided approval."""

from functools import partial

from desktop.agent.approval.previews import (
    ChangeListPreview,
    CommandPreview,
    DetailsPreview,
    MailPreview,
    escape_single_line,
)
from desktop.agent.approval.requests import ApprovalItem, format_approval_title
from desktop.agent.messages import UserMessage
from desktop.application.files import LocatedFile
from desktop.ui.chat.cards.components import (
    ExpandableRowWidget,
    ExpanderButton,
    create_call_details,
    create_live_output,
    create_status_widgets,
    get_call_subject,
)
from desktop.ui.chat.cards.headings import (
    create_line_count_labels,
    format_run_title,
    format_tool_name,
    get_approval_icon,
    get_tool_icon,
)
from desktop.ui.chat.rendering.file_references import BARE_PATH_PATTERN, MAX_REFERENCES
from desktop.ui.chat.timeline.rows import DecisionRow, ThinkingRow, ToolCallRow, ToolGroupRow
from desktop.ui.preview.chips import Spinner
from desktop.ui.preview.long_text import LongTextView, iter_plain_lines
from desktop.ui.preview.renderers import create_preview_widget
from desktop.ui.widgets.controls import STRETCH, Button, ElidedLabel, Frame, Icon, Label, LayoutItem, create_row

MAX_ITEMS_WHEN_COLLAPSED = 4
MAX_ITEMS_WHEN_EXPANDED = 100
AUTOMATE_REQUEST = "Do this every time: use the schedule tool to run that script on each new item of this kind."


class ThinkingWidget(ExpandableRowWidget):
    model: ThinkingRow

    def refresh_content(self) -> None:
        model = self.model
        if self.layout() and (model.is_streaming, model.is_expanded) == self._rendered_state:
            if model.is_expanded:
                scroll_value = self._text_view.verticalScrollBar().value()
                self._text_view.show_lines(iter_plain_lines(model.text.strip()))
                self._text_view.verticalScrollBar().setValue(scroll_value)
            return
        self._rendered_state: tuple[bool, bool] = (model.is_streaming, model.is_expanded)
        if model.is_expanded:
            self._text_view: LongTextView = LongTextView(
                "Thinking", iter_plain_lines(model.text.strip()), monospace=False
            )
        title = Label("Thinking…" if model.is_streaming else "Thinking", "muted")
        self.show_card(
            "Thinking",
            [Spinner() if model.is_streaming else Icon("spark"), title, STRETCH],
            [self._text_view] if model.is_expanded else [],
        )


class ToolCallWidget(ExpandableRowWidget):
    model: ToolCallRow

    def refresh_content(self) -> None:
        if checklist := self.model.checklist:
            self._show_checklist(checklist)
            return
        call = self.model.call
        result = self.model.result
        session = self.chat_actions.timeline.session
        name = format_tool_name(call.name)
        subject = get_call_subject(self.model)
        heading: list[LayoutItem] = [
            Icon(get_tool_icon(call.name)),
            Label(name, "strong"),
            ElidedLabel(subject, "muted"),
            STRETCH,
        ]
        status_widgets = create_status_widgets(
            [self.model], session.is_running and (self.model.is_running or not session.pending_approvals), name
        )
        body = create_live_output([self.model])
        if self.model.is_expanded:
            chips = self.create_file_chips(self._locate_files, margin=10) if result else None
            body = [chips, *create_call_details(self.model, self.invalidate_row)]
        self.show_card(f"{name} {subject}: {result.status if result else 'running'}", [*heading, *status_widgets], body)

    async def _locate_files(self) -> list[LocatedFile]:
        """Locate the call's `path` argument and the paths that start the lines of its result."""
        path = (self.model.call.arguments or {}).get("path")
        lines = self.model.result.content.split("\n")[:MAX_REFERENCES] if self.model.result else []
        raw_paths = [match[0] for line in lines if (match := BARE_PATH_PATTERN.match(line))]
        return await self.chat_actions.file_service.locate_files(
            [path, *raw_paths] if isinstance(path, str) else raw_paths
        )

    def _show_checklist(self, checklist: list[tuple[bool, str]]) -> None:
        progress = f"{sum(is_done for is_done, _ in checklist)} of {len(checklist)} done"
        lines = "\n".join(f"{'☑' if is_done else '☐'} {text}" for is_done, text in checklist)
        body: list[LayoutItem] = [LongTextView("Steps", iter_plain_lines(lines), monospace=False)]
        if self.model.is_expanded:
            body += create_call_details(self.model, self.invalidate_row)
        self.show_card(
            f"Plan: {progress}", [Icon("check"), Label("Plan", "strong"), STRETCH, Label(progress, "meta")], body
        )


class ToolGroupWidget(ExpandableRowWidget):
    """The line that stands for a run of calls. Expanding it reveals their rows."""

    model: ToolGroupRow

    def refresh_content(self) -> None:
        timeline = self.chat_actions.timeline
        tool_rows = self.model.tool_rows
        failed_rows = [row for row in tool_rows if row.result and row.result.is_error]
        title = format_run_title([row.call.name for row in tool_rows if row not in failed_rows]) or "Nothing was done"
        status_widgets: list[LayoutItem] = [Icon("check", "added")]
        if not all(row.result for row in tool_rows):
            is_running = timeline.session.is_running and not timeline.session.pending_approvals
            status_widgets = create_status_widgets(tool_rows, is_running)
        else:
            started_at = timeline.message_times.get(self.model.message_index)
            finished_at = timeline.message_times.get(max(row.result_index for row in tool_rows))
            if started_at and finished_at and (seconds := round(finished_at - started_at)) > 0:
                title += f" · {seconds} s" if seconds < 120 else f" · {seconds // 60} min"
            if failed_rows:
                status_widgets = [Label(f"{len(failed_rows):,} not done", "pill-error")]
        icon = Icon(get_tool_icon(tool_rows[0].call.name))
        self.show_card(title, [icon, ElidedLabel(title, "strong", elide_at_end=True), STRETCH, *status_widgets], [])

    def _toggle_expanded(self) -> None:
        self.chat_actions.timeline.row_folder.invalidate_group(self.model)
        super()._toggle_expanded()


class DecisionWidget(ExpandableRowWidget):
    """Shows a decided approval: the outcome of each item, and an Undo button if it can be undone."""

    model: DecisionRow
    _expanded_item_index: int | None = None

    def refresh_content(self) -> None:
        model = self.model
        title = format_approval_title(self.model.items)
        undo_button = (
            Button("Undo", partial(self.chat_actions.undo_card, model), "quiet", icon="undo")
            if model.undo_state == "possible"
            else None
        )
        if model.undo_state == "undone" and model.can_redo:
            undo_button = Button("Redo", partial(self.chat_actions.redo_card, model), "quiet", icon="retry")
        failures = (
            tool_row.result.content[:600]
            for tool_row in model.tool_rows
            if tool_row.result and tool_row.result.status not in ("done", "denied", "skipped")
        )
        body: list[LayoutItem] = []
        conflicts = (
            ["Not everything could be taken back.", *map(escape_single_line, model.conflicts)]
            if model.conflicts
            else []
        )
        if error_messages := [*dict.fromkeys(failures), *conflicts]:
            body.append(
                LongTextView("Problems", iter_plain_lines("\n".join(error_messages)), monospace=False, max_rows=6)
            )
        if model.undo_state == "possible":
            call_ids = {tool_row.call.id for tool_row in model.tool_rows}
            locate_files = partial(
                self.chat_actions.file_service.locate_changed_files, self.chat_actions.timeline.session.id, call_ids
            )
            body += filter(None, [self.create_file_chips(locate_files, margin=6)])
        if self._can_automate():
            automate_button = Button("Do this every time", self._request_automation, "quiet", icon="clock")
            body.append(create_row(automate_button, STRETCH, margins=(6, 0, 6, 0)))
        if len(model.items) > 1:
            body += self._create_item_list()
        elif model.is_expanded:
            body += self._create_item_details(model.items[0])
        self.show_card(
            title,
            self._create_heading(title),
            body + ([] if model.is_expanded else create_live_output(model.tool_rows)),
            undo_button,
        )

    def _can_automate(self) -> bool:
        """Return whether this is the completed change list of a script that the user asked for."""
        messages = self.chat_actions.timeline.session.history.messages
        return (
            any(
                row.call.name == "run_python" and row.result and not row.result.is_error for row in self.model.tool_rows
            )
            and self.model.undo_state != "undone"
            and any(isinstance(item.preview, ChangeListPreview) for item in self.model.items)
            and not (isinstance(messages[0], UserMessage) and messages[0].origin == "schedule")
        )

    def _request_automation(self) -> None:
        self.chat_actions.send_message(UserMessage(AUTOMATE_REQUEST))

    def _create_heading(self, title: str) -> list[LayoutItem]:
        model = self.model
        count_labels = create_line_count_labels(self.model.items)
        status_widgets = create_status_widgets(
            model.tool_rows, self.chat_actions.timeline.session.is_running, "" if count_labels else title
        )
        if model.undo_state == "busy":
            status_widgets = [Spinner()]
        elif model.undo_state == "undone":
            status_widgets = [Label("Partly undone" if any(map(self._was_sent, model.items)) else "Undone", "pill")]
        if len(model.items) > 1:
            icon = get_approval_icon(model.items)
            subject = None
        else:
            icon, subject = self._get_icon_and_subject(model.items[0])
        allowed_label = Label("Allowed earlier", "meta") if model.outcome == "allowed" else None
        return [
            Icon(icon),
            ElidedLabel(title, "strong"),
            subject,
            *count_labels,
            STRETCH,
            allowed_label,
            *status_widgets,
        ]

    def _get_icon_and_subject(self, item: ApprovalItem) -> tuple[str, ElidedLabel | None]:
        """Return the icon name of `item` and, if its title is generic, a label with the call's subject."""
        if not (tool_rows := self._get_tool_rows(item)):
            return get_approval_icon([item]), None
        subject = get_call_subject(tool_rows[0])
        has_generic_title = isinstance(item.preview, DetailsPreview | CommandPreview) and subject not in item.title
        return get_tool_icon(tool_rows[0].call.name), ElidedLabel(subject, "muted") if has_generic_title else None

    def _create_item_list(self) -> list[LayoutItem]:
        items = self.model.items
        max_items = MAX_ITEMS_WHEN_EXPANDED if self.model.is_expanded else MAX_ITEMS_WHEN_COLLAPSED
        layout_items: list[LayoutItem] = []
        for index, item in enumerate(items[:max_items]):
            title = escape_single_line(item.title)
            is_expanded = index == self._expanded_item_index
            icon, subject = self._get_icon_and_subject(item)
            heading_items = [
                Icon(icon),
                ElidedLabel(title),
                subject,
                *create_line_count_labels([item]),
                STRETCH,
                *self._create_item_status(item),
            ]
            layout_items.append(ExpanderButton(title, is_expanded, partial(self._toggle_item, index), *heading_items))
            if is_expanded:
                layout_items += self._create_item_details(item)
        if hidden_count := len(items[max_items:]):
            overflow_label = Label(f"And {hidden_count} more. Export the chat to see them all.", "meta")
            button = Button(f"Show {hidden_count} more", self._toggle_expanded, "link")
            layout_items.append(
                create_row(overflow_label if self.model.is_expanded else button, STRETCH, margins=(14, 2, 14, 2))
            )
        return layout_items

    def _create_item_status(self, item: ApprovalItem) -> list[LayoutItem]:
        tool_rows = self._get_tool_rows(item)
        if self._was_sent(item):
            return [Label("Sent", "pill-good")]
        if not all(tool_row.result for tool_row in tool_rows):
            return [Spinner()] if any(tool_row.is_running for tool_row in tool_rows) else []
        if self.model.undo_state == "undone" and not any(
            tool_row.result and tool_row.result.is_error for tool_row in tool_rows
        ):
            return [Label("Undone", "pill")]
        return create_status_widgets(tool_rows, is_running=False)

    def _was_sent(self, item: ApprovalItem) -> bool:
        has_succeeded = any(tool_row.result and not tool_row.result.is_error for tool_row in self._get_tool_rows(item))
        return has_succeeded and isinstance(item.preview, MailPreview) and item.title.startswith("Send")

    def _get_tool_rows(self, item: ApprovalItem) -> list[ToolCallRow]:
        return [tool_row for tool_row in self.model.tool_rows if tool_row.call.id in item.call_ids]

    def _create_item_details(self, item: ApprovalItem) -> list[LayoutItem]:
        call_details = [
            item_widget
            for tool_row in self._get_tool_rows(item)
            for item_widget in create_call_details(tool_row, self.invalidate_row, shows_arguments=False)
        ]
        return [create_preview_widget(item.preview), Frame("rule"), *call_details]

    def _toggle_item(self, index: int) -> None:
        self._expanded_item_index = None if index == self._expanded_item_index else index
        self.chat_actions.stop_auto_scroll()
        self.invalidate_row()

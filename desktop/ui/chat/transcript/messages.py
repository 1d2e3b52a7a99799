"""Row widgets for reply text and code, user messages, notices, reply footers and the busy indicator."""

import asyncio
import re
from collections.abc import Callable
from datetime import date, datetime
from functools import partial

from PySide6.QtCore import QRectF, QSize, Qt, QTimer
from PySide6.QtGui import QPainter, QPaintEvent

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.model_info import ModelRef
from desktop.application.files import LocatedFile
from desktop.common.threads import run_in_thread
from desktop.ui.chat.rendering import clipboard, figures, markup
from desktop.ui.chat.rendering.file_references import find_file_references
from desktop.ui.chat.rendering.row_widget import RowWidget, TranscriptActions
from desktop.ui.chat.rendering.text_block import TextBlock
from desktop.ui.chat.timeline.rows import BusyRow, NoticeRow, ReplyFooterRow, TextRow, UserMessageRow
from desktop.ui.preview.chips import Spinner, create_attachment_chip, create_link_buttons
from desktop.ui.widgets.controls import (
    CONTENT_WIDTH_PIXELS,
    STRETCH,
    Button,
    ElidedLabel,
    Frame,
    Icon,
    Label,
    LayoutItem,
    create_column,
    create_row,
    show_menu,
)
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import get_color, scale_pixels

MAX_COLLAPSED_CHARACTERS = 1500  # A longer user message is truncated until it is expanded.
MAX_SUMMARY_LINES = 8
_TABLE_PATTERN = re.compile(r"^(?=.*\|)(?=.*-)[-:| ]+$", re.MULTILINE)
REMEDY_LABELS = {
    "mail": "Add a mail account",
    "continue": "Continue",
    "retry": "Try again",
    "key": "Enter the key",
    "model": "Choose a model",
    "settings": "Open Settings",
}


def create_copy_button(name: str, copy: Callable[[], object], label: str = "") -> Button:
    """Create a button that calls `copy`, and then briefly shows a check mark."""

    def copy_and_confirm() -> None:
        copy()
        button.set_icon("check")
        QTimer.singleShot(1200, button, lambda: button.set_icon("copy"))

    button = Button(name, copy_and_confirm, "small", icon="copy", text=label)
    return button


class TextWidget(RowWidget):
    """Shows one Markdown segment. It positions its children without a layout, which keeps streaming updates cheap."""

    model: TextRow
    text_block: TextBlock

    def __init__(self, row: TextRow, actions: TranscriptActions) -> None:
        super().__init__(row, actions)
        self.text_block = TextBlock("Reply")
        self.text_block.setParent(self)
        self.header: Frame | None = None
        self._lexer_task: object = None
        self._figure_task: asyncio.Task[None] | None = None
        self._rendered_width: int | None = None  # None if the HTML is stale, or 0 if it suits every width.
        self.text_block.file_link_clicked.connect(lambda path: spawn_task(actions.preview_path(path), self))
        self.text_block.horizontalScrollBar().valueChanged.connect(self._scroll_table)

    def _scroll_table(self, offset: int) -> None:
        """Scroll the other segments of a long table to the same horizontal `offset`."""
        if offset == self.model.scroll_offset or self._rendered_width is None:
            return
        row: TextRow | None = self.model
        while row and row.segment.table_header and row.previous_row:
            row = row.previous_row
        while row:
            row.scroll_offset = offset
            row = row.next_row if row.next_row and row.next_row.segment.table_header else None
        self.chat_actions.timeline.on_change()

    async def _load_figures(self, missing_figures: list[figures.Figure]) -> None:
        for figure in missing_figures:
            await figures.load_figure(figure)
        self.chat_actions.timeline.invalidate_row(self.model)

    def _render_text(self, width: int) -> None:
        self._rendered_width = None
        rendered_html = markup.render_row(self.model, width)
        self.text_block.setHtml(rendered_html)
        self._rendered_width = width if "<table" in rendered_html or "<img" in rendered_html else 0
        if "<img" in rendered_html:
            self.text_block.setAccessibleDescription(self.model.segment.plain_text)
        is_loading = self._figure_task and not self._figure_task.done()
        if not is_loading and (missing_figures := figures.find_missing_figures(rendered_html)):
            self._figure_task = spawn_task(self._load_figures(missing_figures), self)

    async def _load_lexer(self, language: str) -> None:
        await run_in_thread(markup.load_lexer, language)
        self.chat_actions.timeline.invalidate_row(self.model)

    def refresh_content(self) -> None:
        segment = self.model.segment
        self._rendered_width = None
        self._render_text(self.text_block.lineWrapColumnOrWidth() or scale_pixels(CONTENT_WIDTH_PIXELS))
        if self.header and segment.language is None:  # The code block has become a figure.
            self.header.hide()
        if segment.language and not markup.has_lexer(segment.language) and not self._lexer_task:
            self._lexer_task = spawn_task(self._load_lexer(segment.language), self)
        if segment.language is not None and not segment.is_continuation and not self.header:
            copy_button = create_copy_button(
                "Copy code", lambda: clipboard.set_clipboard(_join_code_segments(self.model)), "Copy"
            )
            self.header = Frame(
                layout=create_row(Label(segment.language, "meta"), STRETCH, copy_button, margins=(14, 4, 6, 0))
            )
            self.header.setParent(self)
            self.header.show()

    def fit_to_width(self, width: int) -> int:
        segment = self.model.segment
        indent = scale_pixels(24) if segment.is_indented else 0
        is_code = segment.language is not None
        side_padding = 14 if is_code else 0
        top_padding = scale_pixels(32) if is_code and not segment.is_continuation else 0
        bottom_padding = scale_pixels(8) if is_code and not segment.has_continuation else 0
        if self.header:
            self.header.setGeometry(indent, 0, width - indent, top_padding)
        text_width = width - indent - 2 * side_padding
        if self._rendered_width not in (0, text_width):
            self._render_text(text_width)
        height = self.text_block.fit_to_width(text_width)
        is_table_continued = self.model.next_row and self.model.next_row.segment.table_header
        # Only the last segment of a wide table has a scroll bar.
        has_scroll_bar = self.text_block.document().size().width() > text_width + 2 and not is_table_continued
        self.text_block.setHorizontalScrollBarPolicy(
            Qt.ScrollBarPolicy.ScrollBarAlwaysOn if has_scroll_bar else Qt.ScrollBarPolicy.ScrollBarAlwaysOff
        )
        height += self.text_block.horizontalScrollBar().sizeHint().height() if has_scroll_bar else 0
        self.text_block.setGeometry(indent + side_padding, top_padding, text_width, height)
        self.text_block.horizontalScrollBar().setValue(self.model.scroll_offset)
        # Remove the bottom margin between the segments of one table.
        overlap = scale_pixels(10) + 1 if is_table_continued else 0
        return top_padding + height + bottom_padding - overlap

    def paintEvent(self, event: QPaintEvent) -> None:
        if (segment := self.model.segment).language is not None:
            # The segments of a code block share one outline, so its rounded ends are drawn outside the inner segments.
            edge_offsets = (
                (scale_pixels(24) if segment.is_indented else 0) + 0.5,
                -20 if segment.is_continuation else 0.5,
                -0.5,
                20 if segment.has_continuation else -0.5,
            )
            with QPainter(self) as painter:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setPen(get_color("rule"))
                painter.setBrush(get_color("card"))
                painter.drawRoundedRect(QRectF(self.rect()).adjusted(*edge_offsets), 10, 10)


def _join_code_segments(first_row: TextRow) -> str:
    row = first_row
    sources = [row.segment.source]
    while row.segment.has_continuation and row.next_row:
        row = row.next_row
        sources.append(row.segment.source)
    return "\n".join(sources)


class UserMessageWidget(RowWidget):
    model: UserMessageRow
    text_block: TextBlock

    def refresh_content(self) -> None:
        model = self.model
        text = model.message.text
        is_collapsed = len(text) > MAX_COLLAPSED_CHARACTERS and not model.is_expanded
        self.text_block = TextBlock("Your message")
        self.text_block.setHtml(
            markup.render_plain_text(text[:MAX_COLLAPSED_CHARACTERS] + "…" if is_collapsed else text)
        )
        self.text_block.fit_to_width(100_000)
        self._natural_width = int(self.text_block.document().idealWidth()) + 2
        self._bubble = Frame("bubble", create_column(self.text_block, margins=(16, 12, 16, 6)))
        self.set_content(
            *(create_row(STRETCH, create_attachment_chip(attachment)) for attachment in model.message.attachments),
            create_row(STRETCH, self._bubble),
            create_row(STRETCH, *self._create_controls(is_collapsed), spacing=2),
        )
        self._content_layout.setSpacing(3)
        self._bubble.setVisible(bool(text.strip()))

    def _create_controls(self, is_collapsed: bool) -> list[Button | Label]:
        if self.model.is_queued:
            return [Label("Queued: it goes in after this step", "meta")]
        message_index = self.model.message_index
        controls: list[Button | Label] = [Button("Show all", self._expand_message, "small")] if is_collapsed else []
        if versions := self.chat_actions.timeline.versions.get(message_index):
            previous_button = Button(
                "Earlier version",
                partial(self.chat_actions.switch_version, message_index, -1),
                "small",
                icon="chevron-left",
                text="",
            )
            next_button = Button(
                "Later version",
                partial(self.chat_actions.switch_version, message_index, 1),
                "small",
                icon="chevron-right",
                text="",
            )
            version_index, version_count = versions
            previous_button.setEnabled(version_index > 0)
            next_button.setEnabled(version_index + 1 < version_count)
            controls += [previous_button, Label(f"{version_index + 1} of {version_count}", "meta"), next_button]
        edit_button = Button(
            "Change this message",
            partial(self.chat_actions.edit_message, message_index),
            "small",
            icon="pencil",
            text="",
        )
        return [
            *controls,
            create_copy_button("Copy message", partial(clipboard.set_clipboard, self.model.message.text)),
            edit_button,
        ]

    def _expand_message(self) -> None:
        self.model.is_expanded = True
        self.invalidate_row()

    def fit_to_width(self, width: int) -> int:
        text_width = min(self._natural_width, int(width * 0.8) - 32)
        if (size := QSize(text_width, self.text_block.fit_to_width(text_width))) != self.text_block.maximumSize():
            self.text_block.setFixedSize(size)
            self._bubble.updateGeometry()
        return super().fit_to_width(width)


class NoticeWidget(RowWidget):
    model: NoticeRow

    def refresh_content(self) -> None:
        notice = self.model.notice
        # The other remedies apply only to the latest turn.
        is_applicable = notice.remedy == "mail" or self.chat_actions.timeline.is_last_row(self.model)
        remedies = [notice.remedy] if notice.remedy and is_applicable else []
        if remedies and notice.is_error and notice.remedy != "retry":
            remedies.append("retry")
        buttons = [
            Button(REMEDY_LABELS[remedy], partial(self.chat_actions.apply_remedy, remedy)) for remedy in remedies
        ]
        icon = Icon("warning", "removed") if notice.is_error else Icon("info")
        label = Label(notice.text, "" if notice.is_error else "muted", wrap=True)
        row_layout = create_row(icon, label, *buttons, margins=(14, 10, 10, 10) if notice.is_error else (0, 2, 0, 2))
        row_layout.setStretch(1, 1)
        self.set_content(Frame("error" if notice.is_error else "", row_layout))


class ReplyFooterWidget(RowWidget):
    model: ReplyFooterRow

    def refresh_content(self) -> None:
        message_index = self.model.message_index
        retry_button: Button = Button(
            "Answer again",
            lambda: self.chat_actions.retry_turn(message_index, retry_button),
            "small",
            icon="retry",
            text="",
        )
        undo_button = Button(
            "Take back this turn", partial(self.chat_actions.undo_turn, message_index), "small", icon="undo"
        )
        self._table_button = (
            create_copy_button("Copy table", self._copy_table, "Table")
            if _TABLE_PATTERN.search(self.model.text)
            else None
        )
        buttons = [
            create_copy_button("Copy reply", partial(clipboard.copy_reply, self.model.text)),
            self._table_button,
            retry_button,
            undo_button if self.model.can_undo else None,
        ]
        self.set_content(
            self._create_change_summary(),
            self.create_file_chips(self._locate_cited_files),
            *create_link_buttons(self.model.links),
            create_row(*buttons, 6, ElidedLabel(self._format_origin(), "meta"), STRETCH, spacing=2),
        )

    async def _locate_cited_files(self) -> list[LocatedFile]:
        raw_paths = await run_in_thread(find_file_references, self.model.text)
        return await self.chat_actions.file_service.locate_files(raw_paths) if raw_paths else []

    def _create_change_summary(self) -> LayoutItem:
        """List the titles of the turn's changes that are in effect, if they are on several cards."""
        rows = [row for row in self.model.turn_rows if row.undo_state == "possible"]
        if len(rows) < 2:
            return None
        titles = [
            escape_single_line(item.title)
            for row in rows
            for item in row.items
            if any(
                tool_row.call.id in item.call_ids and tool_row.result and not tool_row.result.is_error
                for tool_row in row.tool_rows
            )
        ]
        labels = [ElidedLabel(title, "muted") for title in titles[:MAX_SUMMARY_LINES]]
        if hidden_count := len(titles[MAX_SUMMARY_LINES:]):
            labels.append(ElidedLabel(f"And {hidden_count:,} more, which Activity lists.", "meta"))
        return Frame("tool", create_column(Label("What changed", "strong"), *labels, spacing=4, margins=12))

    def _format_origin(self) -> str:
        """Return the reply's model and time."""
        parts = [escape_single_line(ModelRef.parse(self.model.model).model_id)]
        if timestamp := self.chat_actions.timeline.message_times.get(self.model.message_index):
            sent_at = datetime.fromtimestamp(timestamp)
            date_text = "" if sent_at.date() == date.today() else f"{sent_at.day} {sent_at:%b %Y}, "
            parts.append(f"{date_text}{sent_at:%H:%M}")
        return " · ".join(filter(None, parts))

    def _copy_table(self) -> None:
        match clipboard.find_tables(self.model.text):
            case [rows]:
                clipboard.copy_table(rows)
            case tables:
                entries = [
                    (escape_single_line(", ".join(rows[0]))[:60], partial(clipboard.copy_table, rows))
                    for rows in tables
                ]
                show_menu(self._table_button or self, entries)


class BusyWidget(RowWidget):
    model: BusyRow

    def refresh_content(self) -> None:
        label = Label(self.model.text or "Working…", "muted", wrap=True)
        label.setTextInteractionFlags(Qt.TextInteractionFlag.NoTextInteraction)
        row_layout = create_row(Spinner(), label)
        row_layout.setStretch(1, 1)
        self.set_content(row_layout)

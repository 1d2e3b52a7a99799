"""The context meter's popup, which shows tokens, cost and cache savings for the chat and for each turn."""

from collections.abc import Sequence

from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem, QWidget

from desktop.agent.messages import UserMessage
from desktop.models.pricing import CostSummary, format_dollars
from desktop.ui.widgets.controls import Frame, Label, create_column
from desktop.ui.widgets.theme import create_font, get_color, scale_pixels

COLUMN_HEADERS = ("Turn", "Input", "Cached", "Output", "Cost", "Saved")
MAX_VISIBLE_ROWS = 9


class CostPopup(Frame):
    def __init__(
        self,
        parent: QWidget,
        turn_costs: Sequence[tuple[UserMessage, CostSummary]],
        *,
        used_tokens: int,
        context_window: int,
    ) -> None:
        super().__init__("popup")
        self.setParent(parent, Qt.WindowType.Popup)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setAccessibleName("Context and cost of this chat")
        total = sum((summary for _, summary in turn_costs), CostSummary())
        usage_text = f"{used_tokens:,} tokens. The model's limit is unknown."
        if context_window:
            usage_text = f"{used_tokens:,} of {context_window:,} tokens. Older steps are summarised before it fills."
        footer_text = "Costs are estimates, in US dollars. Saved is the discount for text that was sent before."
        if total.unpriced_models:
            footer_text = (
                f"The price of {', '.join(sorted(total.unpriced_models))} is unknown. You can set it in settings.toml."
            )
        cost_rows = [
            ("Whole chat", total),
            *((_format_turn_title(user_message), summary) for user_message, summary in reversed(turn_costs)),
        ]
        context_layout = create_column(
            Label("Context", "strong"), Label(usage_text, "muted", wrap=True), spacing=3, margins=(14, 14, 14, 0)
        )
        footer = create_column(Label(footer_text, "meta", wrap=True), margins=(14, 0, 14, 12))
        self.setLayout(create_column(context_layout, Frame("rule"), _create_cost_table(cost_rows), footer, spacing=10))
        self.setFixedWidth(scale_pixels(600))

    def show_above(self, button: QWidget) -> None:
        self.setFixedHeight(self.heightForWidth(self.width()))
        top_left = button.mapToGlobal(button.rect().topRight()) - QPoint(self.width(), self.height() + scale_pixels(6))
        screen_rect = button.screen().availableGeometry()
        self.move(max(screen_rect.left(), top_left.x()), max(screen_rect.top(), top_left.y()))
        self.show()


def _create_cost_table(cost_rows: Sequence[tuple[str, CostSummary]]) -> QTableWidget:
    """Create the table of `cost_rows`. Its first row holds the column headers, so that they use the theme's style."""
    table = QTableWidget(len(cost_rows) + 1, len(COLUMN_HEADERS))
    table.setAccessibleName("Cost of each turn")
    table.setShowGrid(False)
    table.setWordWrap(False)
    for row_index, cells in enumerate(
        [COLUMN_HEADERS, *((title, *_format_cost_cells(summary)) for title, summary in cost_rows)]
    ):
        for column_index, text in enumerate(cells):
            item = QTableWidgetItem(text)
            item.setFlags(Qt.ItemFlag.ItemIsEnabled)
            item.setFont(create_font(12, 600 if row_index == 1 else 400))
            item.setForeground(get_color("text" if row_index else "muted"))
            if column_index:
                item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            table.setItem(row_index, column_index, item)
    table.verticalHeader().setDefaultSectionSize(scale_pixels(26))
    table.verticalHeader().hide()
    table.horizontalHeader().hide()
    table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    table.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
    table.setStyleSheet("QTableView { margin-right: 11px; }")
    table.setFixedHeight(scale_pixels(26) * min(MAX_VISIBLE_ROWS, table.rowCount()))
    return table


def _format_turn_title(user_message: UserMessage) -> str:
    return " ".join(user_message.text[:100].split()) or "Attachment"


def _format_cost_cells(summary: CostSummary) -> list[str]:
    cost_text = format_dollars(summary.cost_usd)
    savings_text = format_dollars(summary.cache_savings_usd)
    if summary.unpriced_models:
        cost_text = f"{cost_text} + unknown" if summary.cost_usd else "unknown"
        savings_text = savings_text if summary.cache_savings_usd else "unknown"
    return [
        f"{summary.usage.input_tokens:,}",
        f"{summary.usage.cache_read_tokens:,}",
        f"{summary.usage.output_tokens:,}",
        cost_text,
        savings_text,
    ]

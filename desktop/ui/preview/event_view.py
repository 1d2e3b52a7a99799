"""Draws an event in its day, on a horizontal time axis."""

from collections.abc import Sequence

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from desktop.agent.approval.previews import MINUTES_PER_DAY, EventDay, EventSpan, escape_single_line, format_event_span
from desktop.ui.widgets.theme import create_font, get_color, scale_pixels, theme

MAX_LANES = 5  # of other events in one day
_LANE_HEIGHT = 22
_HEADING_HEIGHT = 22
_AXIS_HEIGHT = 18
_MARGIN = 14
_CONTEXT_HOURS = 2  # shown on both sides of the event
_MIN_SPAN_MINUTES = 10
_COLOR_TOKENS = {"event": ("accent", "on_accent"), "clash": ("removed_word", "text"), "other": ("selected", "text")}
_BEFORE_COLOR_TOKENS = ("muted", "card")


class EventDaysView(QWidget):
    """Shows each of `days` as a band. All bands share one axis, so that a move is visible as a shift."""

    def __init__(self, days: Sequence[EventDay]) -> None:
        super().__init__()
        events = [span for day in days for span in day.spans if span.role == "event"]
        self._first_hour = max(min(span.start_minute for span in events) // 60 - _CONTEXT_HOURS, 0)
        self._last_hour = min(-(-max(span.end_minute for span in events) // 60) + _CONTEXT_HOURS, MINUTES_PER_DAY // 60)
        self._bands = [(day, self._assign_lanes(day.spans)) for day in days]
        description = "\n".join(
            f"{day.label}, {day.date_text}: {'; '.join(map(format_event_span, day.spans))}" for day in days
        )
        self.setAccessibleName("Day")
        self.setAccessibleDescription(description)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        theme.changed.connect(self.updateGeometry)

    def sizeHint(self) -> QSize:
        height = sum(_HEADING_HEIGHT + min(len(lanes), MAX_LANES + 1) * _LANE_HEIGHT for _, lanes in self._bands)
        return QSize(scale_pixels(300), scale_pixels(height + _AXIS_HEIGHT + 6))

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(create_font(11))
            top = 0
            for day, lanes in self._bands:
                top = self._paint_band(painter, day, lanes, top)
            painter.setPen(get_color("muted"))
            label_width = scale_pixels(44)
            hour_width = (self._get_x(self._last_hour * 60) - self._get_x(0)) / self._last_hour
            for hour in range(self._first_hour, self._last_hour, int(label_width // max(hour_width, 1)) + 1):
                rectangle = QRectF(self._get_x(hour * 60), top, label_width, scale_pixels(_AXIS_HEIGHT))
                painter.drawText(rectangle, Qt.AlignmentFlag.AlignVCenter, f"{hour:02}:00")

    def _assign_lanes(self, spans: Sequence[EventSpan]) -> list[list[EventSpan]]:
        """Put the event in the first lane, and each visible other span in the first later lane that has room."""
        lanes: list[list[EventSpan]] = []
        for span in sorted(spans, key=lambda span: span.start_minute):
            if (
                span.role != "event"
                and span.end_minute > self._first_hour * 60
                and span.start_minute < self._last_hour * 60
            ):
                free_lanes = (lane for lane in lanes if _get_drawn_end(lane[-1]) <= span.start_minute)
                if lane := next(free_lanes, None):
                    lane.append(span)
                else:
                    lanes.append([span])
        return [[span for span in spans if span.role == "event"], *lanes]

    def _get_x(self, minute: int) -> float:
        margin = scale_pixels(_MARGIN)
        fraction = (minute - self._first_hour * 60) / ((self._last_hour - self._first_hour) * 60)
        return margin + min(max(fraction, 0), 1) * (self.width() - 2 * margin)

    def _paint_band(self, painter: QPainter, day: EventDay, lanes: list[list[EventSpan]], top: int) -> int:
        """Paint one day at `top`, and return its bottom edge."""
        heading = f"{day.label} · {day.date_text}" if len(self._bands) > 1 else day.date_text
        if hidden_count := sum(map(len, lanes[MAX_LANES + 1 :])):
            heading += f" · {hidden_count} more not drawn"
        painter.setPen(get_color("muted"))
        heading_height, lane_height = scale_pixels(_HEADING_HEIGHT), scale_pixels(_LANE_HEIGHT)
        heading_rectangle = QRectF(scale_pixels(_MARGIN), top, self.width(), heading_height)
        painter.drawText(heading_rectangle, Qt.AlignmentFlag.AlignVCenter, heading)
        top += heading_height
        lanes = lanes[: MAX_LANES + 1]
        bottom = top + len(lanes) * lane_height
        for hour in range(self._first_hour, self._last_hour + 1):
            painter.fillRect(QRectF(round(self._get_x(hour * 60)), top, 1, bottom - top), get_color("rule"))
        for index, lane in enumerate(lanes):
            for span in lane:
                left, right = self._get_x(span.start_minute), self._get_x(_get_drawn_end(span))
                rectangle = QRectF(left + 1, top + index * lane_height + 1, max(right - left - 1, 2), lane_height - 2)
                is_old = span.role == "event" and day.label == "Before"
                fill_token, text_token = _BEFORE_COLOR_TOKENS if is_old else _COLOR_TOKENS[span.role]
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(get_color(fill_token))
                painter.drawRoundedRect(rectangle, 4, 4)
                rectangle.adjust(scale_pixels(5), 0, -2, 0)
                title = painter.fontMetrics().elidedText(
                    escape_single_line(span.title), Qt.TextElideMode.ElideRight, int(rectangle.width())
                )
                painter.setPen(get_color(text_token))
                painter.drawText(rectangle, Qt.AlignmentFlag.AlignVCenter, title)
        return bottom


def _get_drawn_end(span: EventSpan) -> int:
    return max(span.end_minute, span.start_minute + _MIN_SPAN_MINUTES)

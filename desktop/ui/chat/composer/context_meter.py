"""The composer's ring indicator of context window usage. A click opens the cost popup."""

from functools import lru_cache

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QColor, QIcon, QPainter, QPen, QPixmap

from desktop.agent.messages import Reply
from desktop.agent.model_info import ModelRef
from desktop.agent.session import Session
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
from desktop.ui.widgets.controls import Button
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import scale_pixels, theme
lazy from desktop.agent.context.tokens import TokenCounter
lazy from desktop.models.pricing import calculate_turn_costs, look_up_context_window
lazy from desktop.ui.chat.composer.cost_popup import CostPopup

WARNING_FRACTION = 0.7


class ContextMeter(Button):
    def __init__(self, assistant: Assistant) -> None:
        super().__init__("Context and cost", self._show_cost_popup, "small")
        self.assistant = assistant
        self.session: Session | None = None
        self.used_tokens = 0
        self.context_window = 0  # In tokens; 0 if the size is unknown.
        self._is_stale = False
        self._is_measuring = False
        self._token_counter: TokenCounter | None = None
        theme.changed.connect(self._update_display)
        self.hide()

    def show_chat(self, session: Session) -> None:
        """Start measuring the token usage of `session`. Call this again whenever messages are added."""
        if session is not self.session:
            self._token_counter = None
            self.hide()
        self.session = session
        self._is_stale = bool(session.history.messages)
        if self._is_stale and not self._is_measuring:
            self._is_measuring = True
            spawn_task(self._update_usage(), self)

    async def _update_usage(self) -> None:
        try:
            while self._is_stale and (session := self.session):
                self._is_stale = False
                used_tokens, context_window = await run_in_thread(self._calculate_usage, session)
                if session is self.session:
                    self.used_tokens = used_tokens
                    self.context_window = context_window
                    self._update_display()
                    self.setVisible(bool(used_tokens))
        finally:
            self._is_measuring = False

    def _calculate_usage(self, session: Session) -> tuple[int, int]:
        """Return (used tokens, context window size).

        This runs on a worker thread, where it resolves its lazy imports.
        """
        messages = list(session.history.messages)
        reply = next(
            (message for message in reversed(messages) if isinstance(message, Reply) and message.wire_format), None
        )
        if reply is None:
            return 0, 0
        model_ref = ModelRef.parse(reply.model)
        provider = self.assistant.settings.current.providers.get(model_ref.provider)
        token_counter = self._token_counter or TokenCounter()
        self._token_counter = token_counter
        used_tokens = token_counter.count_tokens(messages)
        context_window = reply.context_window or (provider and look_up_context_window(provider, model_ref.model_id))
        return used_tokens, context_window or 0

    def _update_display(self) -> None:
        used_fraction = min(1, max(0.01, self.used_tokens / self.context_window)) if self.context_window else 0
        usage_text = f" {used_fraction:.0%} of context" if self.context_window else f" {self.used_tokens:,} tokens"
        self.setText(usage_text)
        self.setAccessibleDescription(usage_text.strip())
        color_token = "pending" if used_fraction > WARNING_FRACTION else "accent"
        colors = theme.colors["border"], theme.colors[color_token]
        self.setIcon(
            _render_ring_icon(
                round(used_fraction * 100), colors, size_pixels=scale_pixels(16), pixel_ratio=self.devicePixelRatioF()
            )
        )
        self.setIconSize(QSize(scale_pixels(16), scale_pixels(16)))

    async def _show_cost_popup(self) -> None:
        if self.session:
            messages = list(self.session.history.messages)
            providers = self.assistant.settings.current.providers
            turn_costs = await run_in_thread(calculate_turn_costs, messages, providers)
            popup = CostPopup(self, turn_costs, used_tokens=self.used_tokens, context_window=self.context_window)
            popup.show_above(self)


@lru_cache(maxsize=128)  # Icons are reused because Qt caches every new icon that it draws, up to 10 MB.
def _render_ring_icon(percent: int, colors: tuple[str, str], size_pixels: int, pixel_ratio: float) -> QIcon:
    pixmap = QPixmap(QSize(size_pixels, size_pixels) * pixel_ratio)
    pen_width = size_pixels / 8
    pixmap.setDevicePixelRatio(pixel_ratio)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for color, arc_percent in zip(colors, (100, percent), strict=True):
            painter.setPen(QPen(QColor(color), pen_width, c=Qt.PenCapStyle.RoundCap))
            painter.drawArc(
                QRectF(pen_width, pen_width, size_pixels - 2 * pen_width, size_pixels - 2 * pen_width),
                90 * 16,
                -round(arc_percent * 3.6 * 16),
            )
    return QIcon(pixmap)

"""Basic widgets and layout helpers. A `role` selects a style from style.qss. All text is rendered as plain text."""

import html
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from PySide6.QtCore import QPoint, QSize, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QIcon, QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QAbstractScrollArea,
    QBoxLayout,
    QCheckBox,
    QComboBox,
    QFileDialog,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QMenu,
    QPlainTextEdit,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import get_icon_pixmap, scale_pixels, theme

Handler = Callable[[], Any]  # The handler may return a coroutine.
LayoutItem = QWidget | QLayout | int | None  # An int is a spacing in pixels; STRETCH fills the remaining space.
Margins = int | tuple[int, int, int, int]
STRETCH = -1
CONTENT_WIDTH_PIXELS = 720


def call_handler(handler: Handler) -> None:
    """Call `handler`, and run its result as a task if it is a coroutine."""
    if inspect.iscoroutine(result := handler()):
        spawn_task(result)


def set_role(widget: QWidget, role: str) -> None:
    if (previous_role := widget.property("role")) != role:
        widget.setProperty("role", role)
        if previous_role is not None:
            refresh_style(widget)


def refresh_style(widget: QWidget) -> None:
    """Reapply the style sheet to `widget` after one of its properties has changed."""
    widget.style().unpolish(widget)
    widget.style().polish(widget)
    widget.updateGeometry()


def remove_frame_and_background(scroll_area: QAbstractScrollArea) -> None:
    """Make `area` frameless and transparent.

    This is not done in style.qss, because Qt never frees the style rules that it computes for a viewport.
    """
    scroll_area.setFrameShape(QFrame.Shape.NoFrame)
    scroll_area.viewport().setAutoFillBackground(False)


def format_tooltip(text: str) -> str:
    """Return `text` as escaped rich text, because Qt would otherwise guess whether a tooltip is rich text."""
    return f"<p style='white-space:pre-wrap'>{html.escape(text)}</p>" if text else ""


def open_link(url: str) -> None:
    """Open `url` in the default application if its scheme is http, https or mailto."""
    if (parsed_url := QUrl(url)).scheme() in ("http", "https", "mailto"):
        QDesktopServices.openUrl(parsed_url)


class Label(QLabel):
    """A plain-text label.

    Its roles are muted, meta, strong, title, heading, error, good, warning, mono, pill, pill-good, pill-pending and
    pill-error.
    """

    def __init__(self, text: str = "", role: str = "", *, wrap: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setText(text)
        set_role(self, role)
        if wrap:
            self.setWordWrap(True)
            self.setMinimumWidth(1)  # A long word must not widen the window.
            self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
            self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        elif role.startswith("pill"):
            self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)

    def show_message(self, text: str, role: str | None = None) -> None:
        """Show `text`, or hide the label if `text` is empty."""
        self.setText(text)
        self.setVisible(bool(text))
        if role is not None:
            set_role(self, role)


class ElidedLabel(Label):
    """A single-line label that elides overflowing text in the middle, or at the end if `elide_at_end` is true."""

    def __init__(self, text: str = "", role: str = "", *, elide_at_end: bool = False) -> None:
        super().__init__(text, role)
        self._elide_mode = Qt.TextElideMode.ElideRight if elide_at_end else Qt.TextElideMode.ElideMiddle

    def minimumSizeHint(self) -> QSize:
        return QSize(scale_pixels(24), super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        elided_text = self.fontMetrics().elidedText(self.text(), self._elide_mode, self.width() + 1)
        self.setToolTip(format_tooltip(self.text()) if elided_text != self.text() else "")
        with QPainter(self) as painter:
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignAbsolute, elided_text)


class Icon(QWidget):
    """An icon widget. `name` is a key in icons.toml, and `color_token` is a key in themes.toml."""

    def __init__(self, name: str, color_token: str = "muted", size: int = 16) -> None:
        super().__init__()
        self.name = name
        self.color_token = color_token
        self.size_pixels = size
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)

    def set_icon(self, name: str, color_token: str = "muted") -> None:
        self.name = name
        self.color_token = color_token
        self.update()

    def sizeHint(self) -> QSize:
        return QSize(scale_pixels(self.size_pixels), scale_pixels(self.size_pixels))

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.name:
            with QPainter(self) as painter:
                painter.drawPixmap(0, 0, get_icon_pixmap(self.name, self.color_token, self.size_pixels))


class Button(QPushButton):
    """A push button whose accessible name is `name`.

    The visible label is `text`, which defaults to `name`. The roles are primary, danger, flat, link, quiet, small, nav
    and row, and also icon and send, which show no text.
    """

    _last_pressed_name = ""  # A name is stored, because a button is often recreated between two clicks.

    def __init__(
        self, name: str, handler: Handler | None = None, role: str = "", icon: str = "", text: str | None = None
    ) -> None:
        super().__init__()
        self._icon_name = ""
        self._handler = handler
        set_role(self, role)
        self.set_label(name, "" if role in ("icon", "send", "row") else text)
        # A click must not focus the button, or the next Space key press would activate it again.
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setAutoDefault(False)
        if role not in ("nav", "row"):
            self.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)
        self.clicked.connect(self._on_clicked)
        if icon:
            self.set_icon(icon)
            theme.changed.connect(self._draw_icon)

    def set_label(self, name: str, text: str | None = None) -> None:
        prefix = " " if self.property("role") == "nav" else ""
        self.setText(prefix + (name if text is None else text).replace("&", "&&"))
        self.setAccessibleName(name)
        self.setToolTip(format_tooltip(name) if text == "" and self.property("role") != "row" else "")

    def set_current(self, is_current: bool) -> None:
        """Highlight a navigation button. `setCheckable` is not used, because it gives the role of a check box."""
        if bool(self.property("current")) != is_current:
            self.setProperty("current", is_current)
            self.setAccessibleDescription("Current page" if is_current else "")
            refresh_style(self)

    def set_icon(self, icon: str) -> None:
        self._icon_name = icon
        self._draw_icon()

    def _draw_icon(self) -> None:
        color_tokens_by_role = {"primary": "on_accent", "send": "on_accent", "quiet": "accent"}
        icon = QIcon(get_icon_pixmap(self._icon_name, color_tokens_by_role.get(self.property("role"), "muted")))
        icon.addPixmap(get_icon_pixmap(self._icon_name), QIcon.Mode.Disabled)
        self.setIcon(icon)
        self.setIconSize(QSize(scale_pixels(16), scale_pixels(16)))

    def _on_clicked(self) -> None:
        Button._last_pressed_name = self.accessibleName()
        if self._handler:
            call_handler(self._handler)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)
        elif not event.isAutoRepeat():
            self.click()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        # The second click of a double click must not activate a different button that has moved under the pointer, such
        # as "Do it now" or the next "Revoke".
        if self.property("role") in ("icon", "row") and self.accessibleName() == Button._last_pressed_name:
            super().mouseDoubleClickEvent(event)


class Frame(QFrame):
    """A container with the role card, tool, chip, error, warning, bubble or rule. With no role it is invisible."""

    def __init__(self, role: str = "", layout: QLayout | None = None) -> None:
        super().__init__()
        set_role(self, role)
        if layout:
            self.setLayout(layout)


class CenteredColumn(QWidget):
    """Centers `content_widget` and limits its width to CONTENT_WIDTH_PIXELS.

    `top` and `bottom` are margins in pixels.
    """

    def __init__(self, content_widget: QWidget, top: int, bottom: int) -> None:
        super().__init__()
        self.content_widget = content_widget
        row_layout = create_row(STRETCH, STRETCH, spacing=0, margins=(24, top, 24, bottom))
        row_layout.insertWidget(1, content_widget, 1000)
        self.setLayout(row_layout)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self._update_max_width()
        theme.changed.connect(self._update_max_width)

    def _update_max_width(self) -> None:
        self.content_widget.setMaximumWidth(scale_pixels(CONTENT_WIDTH_PIXELS))


def create_row(*items: LayoutItem, spacing: int = 8, margins: Margins = 0) -> QBoxLayout:
    return populate_layout(QHBoxLayout(), items, spacing, margins)


def create_column(*items: LayoutItem, spacing: int = 8, margins: Margins = 0) -> QBoxLayout:
    return populate_layout(QVBoxLayout(), items, spacing, margins)


def populate_layout(
    layout: QBoxLayout, items: Iterable[LayoutItem], spacing: int | None = None, margins: Margins | None = None
) -> QBoxLayout:
    """Append `items` to `layout`, skipping None, and return `layout`."""
    if spacing is not None:
        layout.setSpacing(spacing)
    if margins is not None:
        layout.setContentsMargins(*((margins,) * 4 if isinstance(margins, int) else margins))
    for item in items:
        if isinstance(item, QWidget):
            layout.addWidget(item)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        elif item == STRETCH:
            layout.addStretch(1)
        elif item is not None:
            layout.addSpacing(item)
    return layout


def clear_layout(layout: QLayout) -> None:
    """Remove and delete all widgets in `layout`, including those in nested layouts."""
    while (item := layout.takeAt(0)) is not None:
        if widget := item.widget():
            widget.hide()
            widget.deleteLater()
        elif (child_layout := item.layout()) is not None:
            clear_layout(child_layout)


def create_line_edit(name: str, value: str = "", placeholder: str = "", *, is_secret: bool = False) -> QLineEdit:
    editor = QLineEdit(placeholderText=placeholder, maxLength=1 << 24)
    editor.setAccessibleName(name)
    editor.setText(value)
    if is_secret:
        editor.setEchoMode(QLineEdit.EchoMode.Password)
    return editor


def create_text_edit(
    name: str, value: str = "", placeholder: str = "", *, line_count: int = 5, role: str = ""
) -> QPlainTextEdit:
    editor = QPlainTextEdit(placeholderText=placeholder, tabChangesFocus=True)
    editor.setAccessibleName(name)
    set_role(editor, role)
    editor.setPlainText(value)
    set_line_count(editor, line_count)
    return editor


def set_line_count(editor: QPlainTextEdit, line_count: int) -> None:
    """Fix the height of `editor` at `line_count` lines."""
    height = scale_pixels(17 * line_count + 20)
    editor.setFixedHeight(height)
    editor.setStyleSheet(f"QPlainTextEdit {{ min-height: {height - scale_pixels(8) - 2}px; }}")  # overrides style.qss


def create_check_box(name: str, checked: bool = False, on_change: Callable[[bool], Any] | None = None) -> QCheckBox:
    check_box = QCheckBox(name.replace("&", "&&"))
    check_box.setAccessibleName(name)
    check_box.setChecked(checked)
    check_box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    if on_change:
        check_box.toggled.connect(lambda is_checked: call_handler(lambda: on_change(is_checked)))
    return check_box


def create_combo_box(
    name: str, options: Mapping[str, str], value: str = "", on_change: Callable[[str], Any] | None = None
) -> QComboBox:
    """Create a combo box. `options` maps each value to its label, and `currentData()` returns the selected value."""
    combo_box = QComboBox()
    combo_box.setAccessibleName(name)
    combo_box.setAccessibleDescription(name)
    for option, label in options.items():
        combo_box.addItem(label, option)
    combo_box.setCurrentIndex(max(0, combo_box.findData(value)))
    if on_change:
        combo_box.currentIndexChanged.connect(lambda _: call_handler(lambda: on_change(combo_box.currentData())))
    return combo_box


def show_menu(
    parent: QWidget, entries: Iterable[tuple[str, Handler] | None], global_position: QPoint | None = None
) -> QMenu:
    """Show a menu of (label, handler) `entries` at `global_position`, or below `parent`. None adds a separator."""
    menu = QMenu(parent)
    menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    for entry in entries:
        if entry is None:
            menu.addSeparator()
        else:
            label, handler = entry
            action = menu.addAction(label.replace("&", "&&"))
            action.triggered.connect(lambda _=False, handler=handler: call_handler(handler))
    menu.popup(global_position or parent.mapToGlobal(parent.rect().bottomLeft()))
    return menu


def choose_files(
    parent: QWidget,
    title: str,
    on_selected: Callable[[list[str]], Any],
    *,
    select_directory: bool = False,
    save_as: str = "",
) -> None:
    """Open the system's file dialog without a nested event loop, and pass the selected paths to `on_selected`."""
    dialog = QFileDialog(parent, title)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    if save_as:
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.selectFile(save_as)
    else:
        dialog.setFileMode(QFileDialog.FileMode.Directory if select_directory else QFileDialog.FileMode.ExistingFiles)
    dialog.filesSelected.connect(lambda paths: call_handler(lambda: on_selected(paths)))
    dialog.open()

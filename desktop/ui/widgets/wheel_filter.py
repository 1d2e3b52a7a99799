"""Stops the mouse wheel from changing the value of a combo box or spin box that scrolls under the pointer."""

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtWidgets import QAbstractSpinBox, QComboBox, QWidget


class _WheelEventFilter(QObject):
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Wheel:
            return False
        event.ignore()
        return True


def disable_wheel_editing(root: QWidget) -> None:
    """Make every combo box and spin box under `root` pass wheel events to its parent."""
    for widget in (*root.findChildren(QComboBox), *root.findChildren(QAbstractSpinBox)):
        widget.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        # Reuse an existing filter, because a page may keep a widget when it is rebuilt.
        widget.installEventFilter(widget.findChild(_WheelEventFilter) or _WheelEventFilter(widget))

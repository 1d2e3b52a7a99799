"""The table model of a change list. Only visible rows are rendered, so it scales to 10,000 rows."""

import os
from collections.abc import Callable
from itertools import groupby
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QWidget

from desktop.agent.approval.previews import (
    ChangeListPreview,
    ChangeRow,
    add_dependent_rows,
    escape_single_line,
    format_change_row,
)
from desktop.ui.preview.thumbnails import ThumbnailLoader
from desktop.ui.widgets.controls import format_tooltip
from desktop.ui.widgets.theme import create_font, get_color, get_icon_pixmap

ModelIndex = QModelIndex | QPersistentModelIndex
_ROOT_INDEX = QModelIndex()
_DataRole = Qt.ItemDataRole


def _find_common_directory(directories: set[str]) -> str:
    try:
        common_path = os.path.commonpath(list(directories))
    except ValueError:  # Absolute paths are mixed with paths that start with "~".
        return ""
    return common_path and common_path.rstrip(os.sep) + os.sep


class ChangeTableModel(QAbstractTableModel):
    def __init__(
        self, parent: QWidget, changes: ChangeListPreview, skipped_rows: set[int] | None, on_change: Callable[[], None]
    ) -> None:
        super().__init__(parent)
        self.changes = changes.rows
        self.skipped_rows = skipped_rows
        self._on_change = on_change
        self.thumbnails: ThumbnailLoader | None = None
        self.folded_groups: set[str] = set()
        self.matching_indexes = list(range(len(changes.rows)))  # the changes that pass the filter
        # Each entry is the index of a change, or a group heading with the indexes of its changes.
        self.display_rows: list[int | list[int]] = []
        self.rebuild_rows()
        # To save width, cells omit the source directory that all rows share and the directory in their group heading.
        self.source_directory = _find_common_directory(
            {row.text.rstrip("/").rpartition(os.sep)[0] if row.destination else "" for row in changes.rows}
        )
        self.columns = [
            name for name in ("text", "after", "detail") if any(self._get_cell_text(row, name) for row in changes.rows)
        ]

    def rebuild_rows(self) -> None:
        """Recompute `display_rows` from `matching_indexes` and `folded_groups`."""
        self.beginResetModel()
        self.display_rows = []
        for group, grouped_indexes in groupby(self.matching_indexes, lambda index: self.changes[index].group):
            change_indexes = list(grouped_indexes)
            if group:
                self.display_rows.append(change_indexes)
            if group not in self.folded_groups:
                self.display_rows += change_indexes
        self.endResetModel()

    def set_filter(self, query: str) -> None:
        words = query.casefold().split()
        texts = (f"{row.text} {row.destination} {row.detail} {row.group}".casefold() for row in self.changes)
        self.matching_indexes = [index for index, text in enumerate(texts) if all(word in text for word in words)]
        self.folded_groups = set()
        self.rebuild_rows()

    def _format_heading(self, change_indexes: list[int]) -> str:
        change = self.changes[change_indexes[0]]
        prefix = "Into " if change.destination.startswith(change.group + os.sep) else ""
        return f"{prefix}{escape_single_line(change.group)} ({len(change_indexes):,})"

    def _get_cell_text(self, change: ChangeRow, column: str) -> str:
        if column == "text":
            return change.text.removeprefix(self.source_directory)
        if column == "detail":
            return change.detail
        name = change.destination.removeprefix(change.group + os.sep) if change.group else change.destination
        return f"→  {name}" if name and (name == change.destination or not change.text.endswith(os.sep + name)) else ""

    def rowCount(self, parent: ModelIndex = _ROOT_INDEX) -> int:
        return 0 if parent.isValid() else len(self.display_rows)

    def columnCount(self, parent: ModelIndex = _ROOT_INDEX) -> int:
        return len(self.columns)

    def flags(self, index: ModelIndex) -> Qt.ItemFlag:
        flags = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable
        return (
            flags | Qt.ItemFlag.ItemIsUserCheckable if index.column() == 0 and self.skipped_rows is not None else flags
        )

    def data(self, index: ModelIndex, role: int = _DataRole.DisplayRole) -> Any:
        display_row = self.display_rows[index.row()]
        column_name = self.columns[index.column()]
        change_indexes = [display_row] if isinstance(display_row, int) else display_row
        change = self.changes[change_indexes[0]]
        if role == _DataRole.DisplayRole:
            if isinstance(display_row, list):
                return self._format_heading(display_row) if index.column() == 0 else None
            return escape_single_line(self._get_cell_text(change, column_name))
        if role == _DataRole.DecorationRole and index.column() == 0:
            if isinstance(display_row, list):
                return get_icon_pixmap("chevron-right" if change.group in self.folded_groups else "chevron-down")
            return self.thumbnails.get_thumbnail(change.text) if self.thumbnails else None
        if role == _DataRole.CheckStateRole and index.column() == 0 and self.skipped_rows is not None:
            skipped_count = len(self.skipped_rows.intersection(change_indexes)) if self.skipped_rows else 0
            if not skipped_count:
                return Qt.CheckState.Checked
            return Qt.CheckState.Unchecked if skipped_count == len(change_indexes) else Qt.CheckState.PartiallyChecked
        if role in (_DataRole.ToolTipRole, _DataRole.AccessibleTextRole):
            text = format_change_row(change) if isinstance(display_row, int) else self._format_heading(display_row)
            return format_tooltip(text) if role == _DataRole.ToolTipRole else text
        if role == _DataRole.FontRole and isinstance(display_row, list):
            return create_font(13, 600)
        if role == _DataRole.ForegroundRole and (
            column_name == "detail" or (isinstance(display_row, int) and display_row in (self.skipped_rows or ()))
        ):
            return get_color("muted")
        return None

    def setData(self, index: ModelIndex, value: Any, role: int = _DataRole.EditRole) -> bool:
        display_row = self.display_rows[index.row()]
        self.set_rows_checked(
            [display_row] if isinstance(display_row, int) else display_row,
            Qt.CheckState(value) == Qt.CheckState.Checked,
        )
        return True

    def set_rows_checked(self, change_indexes: list[int] | range, is_checked: bool) -> None:
        assert self.skipped_rows is not None
        if is_checked:
            pending_indexes = list(change_indexes)
            for change_index in pending_indexes:  # the list grows by the rows that a checked row depends on
                if change_index in self.skipped_rows:
                    self.skipped_rows.remove(change_index)
                    pending_indexes += self.changes[change_index].depends_on
        else:
            self.skipped_rows.update(add_dependent_rows(self.changes, change_indexes))
        self.dataChanged.emit(self.index(0, 0), self.index(len(self.display_rows) - 1, len(self.columns) - 1))
        self._on_change()

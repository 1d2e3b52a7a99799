"""A spreadsheet grid, for file previews and workbook cards."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QTableView, QWidget

from desktop.agent.approval.previews import escape_single_line
from desktop.ui.widgets.controls import format_tooltip
from desktop.ui.widgets.theme import create_font, get_color, scale_pixels

ROW_HEIGHT_PIXELS = 26
_ROOT_INDEX = QModelIndex()
_Role = Qt.ItemDataRole
_NUMBER_PATTERN = re.compile(r"[-+−]?[$£€¥]?[\d.,]+%?")


class GridCell(NamedTuple):
    text: str
    old_text: str | None = None  # None if the cell is unchanged


class _GridModel(QAbstractTableModel):
    def __init__(self, parent: QWidget, rows: Mapping[int, Sequence[GridCell]]) -> None:
        super().__init__(parent)
        self._row_numbers = list(rows)
        self._rows = list(rows.values())
        self._column_count = max(map(len, self._rows), default=0)

    def rowCount(self, parent: QModelIndex | QPersistentModelIndex = _ROOT_INDEX) -> int:
        return len(self._rows)

    def columnCount(self, parent: QModelIndex | QPersistentModelIndex = _ROOT_INDEX) -> int:
        return self._column_count

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if role != _Role.DisplayRole:
            return None
        return self._row_numbers[section] if orientation == Qt.Orientation.Vertical else _format_column_name(section)

    def data(self, index: QModelIndex | QPersistentModelIndex, role: int = _Role.DisplayRole) -> Any:
        row = self._rows[index.row()]
        cell = row[index.column()] if index.column() < len(row) else GridCell("")
        text = f"{cell.old_text} → {cell.text or '(empty)'}" if cell.old_text else cell.text
        if role == _Role.DisplayRole:
            return escape_single_line(text)
        if role == _Role.ToolTipRole:
            return format_tooltip(escape_single_line(text))
        if role == _Role.TextAlignmentRole and _NUMBER_PATTERN.fullmatch(cell.text):
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if cell.old_text is None:
            return None
        if role == _Role.BackgroundRole:
            return get_color("added_line" if cell.text else "removed_line")
        if role == _Role.AccessibleDescriptionRole:
            return "Changed"
        return create_font(13, 600) if role == _Role.FontRole and cell.old_text else None


def _format_column_name(column_index: int) -> str:
    prefix = _format_column_name(column_index // 26 - 1) if column_index >= 26 else ""
    return prefix + chr(ord("A") + column_index % 26)


def get_cell_address(index: QModelIndex) -> str:
    """Return the address, such as "B2", of the grid cell at `index`."""
    return f"{_format_column_name(index.column())}{index.model().headerData(index.row(), Qt.Orientation.Vertical)}"


def create_grid(name: str, rows: Mapping[int, Sequence[GridCell]]) -> QTableView:
    """Create a read-only grid of `rows`, which is keyed by row number."""
    grid = QTableView(wordWrap=False, cornerButtonEnabled=False)
    grid.setAccessibleName(name)
    grid.setTabKeyNavigation(False)
    grid.setModel(_GridModel(grid, rows))
    grid.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
    grid.verticalHeader().setDefaultSectionSize(scale_pixels(ROW_HEIGHT_PIXELS))
    grid.horizontalHeader().setResizeContentsPrecision(50)
    grid.horizontalHeader().setMinimumSectionSize(scale_pixels(64))
    grid.resizeColumnsToContents()
    return grid

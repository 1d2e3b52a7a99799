"""A list of changes with check boxes, groups that fold, a filter, and a detail view for the selected row."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from PySide6.QtCore import QEvent, QModelIndex, QObject, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QDialog, QHeaderView, QTableView, QWidget

from desktop.agent.approval.previews import ChangeListPreview, escape_single_line, format_change_row, format_preview
from desktop.application.files import FileService
from desktop.ui.preview.change_table import ChangeTableModel
from desktop.ui.preview.long_text import DisplayLine, LongTextView, WrappingLabel, iter_patch_lines, iter_plain_lines
from desktop.ui.preview.thumbnails import THUMBNAIL_PIXELS, ThumbnailLoader, is_photo_path
from desktop.ui.widgets.controls import STRETCH, Button, ElidedLabel, Frame, create_column, create_line_edit, create_row
from desktop.ui.widgets.theme import scale_pixels

MIN_FILTERED_ROWS = 10  # A shorter list has no filter.
_TEXT_ROW_PIXELS = 22


class ChangeList(QWidget):
    """Its height does not change on folding, filtering or selecting, so the card's buttons stay where they are."""

    def __init__(
        self,
        changes: ChangeListPreview,
        skipped_rows: set[int] | None,
        on_change: Callable[[], None],
        max_rows: int,
        file_service: FileService | None = None,
    ) -> None:
        """`skipped_rows` is updated in place as rows are unchecked. If it is None, the list is read-only.

        `max_rows` is the available height in text rows, or 0 to fill the parent. `file_service` enables thumbnails.
        """
        super().__init__()
        self.changes = changes
        self.skipped_rows = skipped_rows
        self._on_change = on_change
        self._file_service = file_service
        self._clicked_check_box = False
        self.model = ChangeTableModel(self, changes, skipped_rows, self._on_check_state_changed)
        self.table = self._create_table()
        self.has_patches = any(change.patch or change.mail for change in changes.rows)
        self.detail_view = LongTextView(
            "Differences", self._iter_initial_lines(), is_diff=self.has_patches, monospace=self.has_patches
        )
        self.count_label = ElidedLabel(role="meta")
        self.toggle_all_button = Button("Untick all", self._toggle_all_rows, "small")
        self.filter_edit = create_line_edit("Filter", placeholder="Filter")
        self.filter_edit.setMaximumWidth(scale_pixels(200))
        self.filter_edit.textChanged.connect(self._apply_filter)
        self.filter_edit.installEventFilter(self)
        full_size_button = Button("Full window", self._show_full_size, "small")
        source_suffix = f" · from {self.model.source_directory}" if self.model.source_directory else ""
        summary = WrappingLabel(escape_single_line(changes.summary + source_suffix), "muted")
        controls = [self.count_label, self.toggle_all_button, full_size_button]
        layout = create_column(
            create_row(summary, margins=(14, 2, 10, 0)),
            create_row(self.filter_edit, STRETCH, *controls, margins=(14, 0, 10, 0)),
            self.table,
            Frame("rule"),
            self.detail_view,
            spacing=4,
        )
        layout.setStretch(2, 1)
        self.setLayout(layout)
        is_clipped = self._set_heights(max_rows) if max_rows else False
        if not max_rows:
            self.detail_view.setFixedHeight(scale_pixels(_TEXT_ROW_PIXELS * (10 if self.has_patches else 2) + 4))
        full_size_button.setVisible(is_clipped)
        self.filter_edit.setVisible(len(changes.rows) >= MIN_FILTERED_ROWS)
        self.toggle_all_button.setVisible(skipped_rows is not None and len(changes.rows) > 1)
        self._show_count()

    def _create_table(self) -> QTableView:
        table = QTableView(showGrid=False, wordWrap=False)
        table.setAccessibleName("Changes")
        table.setTabKeyNavigation(False)
        first_rows = self.changes.rows[:200]
        row_height = 28
        if self._file_service and 2 * sum(is_photo_path(row.text) for row in first_rows) > len(first_rows):
            self.model.thumbnails = ThumbnailLoader(self._file_service, table)
            row_height = THUMBNAIL_PIXELS + 4
        table.verticalHeader().setDefaultSectionSize(scale_pixels(row_height))
        table.setModel(self.model)
        table.verticalHeader().hide()
        table.horizontalHeader().hide()
        table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        if len(self.model.columns) > 1 and self.model.columns[-1] == "detail":
            max_text_width = max(table.fontMetrics().horizontalAdvance(change.detail) for change in first_rows)
            table.horizontalHeader().setSectionResizeMode(len(self.model.columns) - 1, QHeaderView.ResizeMode.Fixed)
            table.setColumnWidth(len(self.model.columns) - 1, min(scale_pixels(240), max_text_width + 28))
        table.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        table.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        table.selectionModel().currentRowChanged.connect(self._on_row_selected)
        table.pressed.connect(lambda: setattr(self, "_clicked_check_box", False))
        table.clicked.connect(self._on_row_clicked)
        table.installEventFilter(self)
        return table

    def _set_heights(self, max_rows: int) -> bool:
        """Divide `max_rows` between the table and the detail view, and return whether either has to scroll."""
        row_height = self.table.verticalHeader().defaultSectionSize()
        text_height = scale_pixels(_TEXT_ROW_PIXELS)
        content_height = row_height * len(self.model.display_rows)
        available_height = text_height * (max_rows // 3 if self.has_patches else max_rows - 5)
        table_height = min(content_height, int((max(3, available_height // row_height) + 0.5) * row_height))
        self.table.setFixedHeight(table_height)
        max_detail_rows = max(4, max_rows - 3 - table_height // text_height)
        line_count = len(list(islice(self._iter_initial_lines(), max_detail_rows + 1)))
        self.detail_view.setFixedHeight(text_height * min(max_detail_rows, line_count + 1) + scale_pixels(4))
        return content_height > table_height or line_count > max_detail_rows

    def _iter_initial_lines(self) -> Iterator[DisplayLine]:
        if self.has_patches:
            return self._iter_patch_lines(range(len(self.changes.rows)))
        return iter([DisplayLine("Select a row to see it in full.", "@")])

    def _iter_patch_lines(self, change_indexes: Iterable[int]) -> Iterator[DisplayLine]:
        for index in change_indexes:
            change = self.changes.rows[index]
            if change.patch or change.mail:
                yield DisplayLine(format_change_row(change), "@")
                yield from (
                    iter_plain_lines(format_preview(change.mail)) if change.mail else iter_patch_lines(change.patch)
                )

    def _on_row_selected(self, index: QModelIndex) -> None:
        """Show the selected row in full in the detail view, because the table elides long names."""
        if not index.isValid():
            return
        display_row = self.model.display_rows[index.row()]
        change_indexes = [display_row] if isinstance(display_row, int) else display_row
        change = self.changes.rows[change_indexes[0]]
        if any(self._iter_patch_lines(change_indexes)):
            self.detail_view.show_lines(self._iter_patch_lines(change_indexes))
        else:
            text = format_change_row(change) if isinstance(display_row, int) else change.group
            self.detail_view.show_lines(iter_plain_lines(text))

    def _on_row_clicked(self, index: QModelIndex) -> None:
        if not self._clicked_check_box:
            self._toggle_group(index)

    def _toggle_group(self, index: QModelIndex) -> None:
        if index.isValid() and isinstance(display_row := self.model.display_rows[index.row()], list):
            scroll_value = self.table.verticalScrollBar().value()
            self.model.folded_groups ^= {self.changes.rows[display_row[0]].group}
            self.model.rebuild_rows()
            self.table.selectRow(self.model.display_rows.index(display_row))
            self.table.verticalScrollBar().setValue(scroll_value)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not (isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress):
            return False
        if watched is self.table and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._toggle_group(self.table.currentIndex())
            return True
        if watched is not self.table and event.key() == Qt.Key.Key_Escape:  # if propagated, it would stop the turn
            self.filter_edit.clear()
            return True
        return False

    def _apply_filter(self, query: str) -> None:
        self.model.set_filter(query)
        self._show_count()

    def _show_full_size(self) -> None:
        """Show the list in a dialog that covers the window and shares the check box states."""

        def on_change() -> None:
            self.table.viewport().update()
            self._on_check_state_changed()

        dialog = QDialog(self)
        dialog.setWindowTitle("Changes")
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        change_list = ChangeList(self.changes, self.skipped_rows, on_change, 0, self._file_service)
        footer = create_row(STRETCH, Button("Back to the card", dialog.accept, "primary"))
        dialog.setLayout(create_column(change_list, footer, margins=12))
        dialog.setGeometry(self.window().geometry())
        dialog.open()

    def _has_unchecked_match(self) -> bool:
        return bool(self.skipped_rows and not self.skipped_rows.isdisjoint(self.model.matching_indexes))

    def _toggle_all_rows(self) -> None:
        self.model.set_rows_checked(self.model.matching_indexes, is_checked=self._has_unchecked_match())

    def _on_check_state_changed(self) -> None:
        self._clicked_check_box = True
        self._show_count()
        self._on_change()

    def _show_count(self) -> None:
        row_count = len(self.changes.rows)
        is_filtered = len(self.model.matching_indexes) < row_count
        parts = [f"{len(self.model.matching_indexes):,} shown"] if is_filtered else []
        if self.skipped_rows is not None and (self.skipped_rows or is_filtered):
            parts.append(f"{row_count - len(self.skipped_rows):,} of {row_count:,} ticked")
        self.count_label.setText(" · ".join(parts))
        verb = "Tick" if self._has_unchecked_match() else "Untick"
        self.toggle_all_button.set_label(f"{verb} {'these' if is_filtered else 'all'}")

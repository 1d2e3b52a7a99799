"""Folds each run of tool calls into one row."""

from collections.abc import Collection

from desktop.ui.chat.timeline.rows import ThinkingRow, ToolCallRow, ToolGroupRow, TranscriptRow

MIN_GROUP_CALLS = 3


class RowFolder:
    """Assigns rows to groups, and tracks which rows the groups hide."""

    def __init__(self) -> None:
        self._hidden_rows: set[TranscriptRow] = set()
        self._open_group: ToolGroupRow | None = None
        self._stale_groups: set[ToolGroupRow] = set()

    def add_row(self, row: TranscriptRow) -> ToolGroupRow | None:
        """Register the new last `row`. Return the row to insert before it, if it starts a group."""
        new_group = None
        if isinstance(row, ToolCallRow) and not row.checklist:
            if not self._open_group:
                new_group = self._open_group = ToolGroupRow(message_index=row.message_index)
            row.group_row = self._open_group
        elif not isinstance(row, ThinkingRow):
            self.close_group()
            return None
        if self._open_group:
            self._open_group.member_rows.append(row)
            self.invalidate_group(self._open_group)
        return new_group

    def close_group(self) -> None:
        self._open_group = None

    def invalidate_group(self, group: ToolGroupRow | None) -> None:
        if group:
            group.is_stale = True
            self._stale_groups.add(group)

    def get_hidden_rows(self, requested_rows: Collection[TranscriptRow | None]) -> set[TranscriptRow]:
        """Return the rows to omit. `requested_rows` are the calls that a pending approval card shows."""
        for group in self._stale_groups:
            tool_rows = [row for row in group.member_rows if isinstance(row, ToolCallRow)]
            group.tool_rows = [row for row in tool_rows if not row.decision_row and row not in requested_rows]
            self._hidden_rows -= {group, *group.member_rows}
            if len(group.tool_rows) < MIN_GROUP_CALLS:
                self._hidden_rows.add(group)
            elif not group.is_expanded:
                failed_rows = {row for row in tool_rows if row.result and row.result.is_error}
                self._hidden_rows |= set(group.member_rows) - failed_rows
        self._stale_groups.clear()
        return self._hidden_rows

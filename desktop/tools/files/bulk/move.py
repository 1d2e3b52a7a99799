"""The `move_files`, `copy_files` and `trash_files` tools."""

import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Annotated, TypedDict

from pydantic import ConfigDict, Field, with_config

from desktop.agent.approval.policy import Effect
from desktop.agent.approval.previews import ChangeListPreview, ChangeRow, format_change_row
from desktop.agent.tool import AccessRefusedError, Context, Plan, ToolCancelledError, ToolError, ToolOutput
from desktop.common.formatting import format_count, format_size
from desktop.tools.access import raise_error, read_plan
from desktop.tools.changes import renames
from desktop.tools.changes.executor import Copy, Move, Step, Trash
from desktop.tools.changes.trash import TrashAllocator
from desktop.tools.changes.trash_policy import get_trash_effects
from desktop.tools.disk import filesystem
from desktop.tools.disk.path_cache import escape_unprintable
from desktop.tools.files.bulk.selection import (
    PathSelection,
    SelectedPath,
    format_directory_heading,
    get_parent_directory,
    is_sensitive_name,
    iter_ancestors,
    truncate_name_list,
)
from desktop.tools.files.bulk.targets import assign_targets, check_format, validate_target
from desktop.tools.toolbox import Kit

Pair = with_config(ConfigDict(extra="forbid"))(TypedDict("Pair", {"from": str, "to": str}))  # type: ignore[operator]
PathPairs = Annotated[list[Pair], Field(min_length=1)]  # type: ignore[valid-type]


@dataclass(frozen=True)
class BulkOperation:
    """The selected items of a move, copy or trash call, with their steps and effects."""

    verb: str
    past_tense_verb: str
    items: Sequence[SelectedPath]
    steps: Sequence[Sequence[Step]]  # one sequence per item
    effects: Sequence[Effect]


class FileMoveTools:
    def __init__(self, kit: Kit) -> None:
        self.paths = kit.paths
        self.files = kit.files

    def move_files(self, context: Context, moves: PathPairs) -> Plan:
        """Move or rename files and folders, all in one call. from: a path or glob. A to that ends in / is a folder."""
        return self._build_plan(context, lambda selection: self._prepare_move(selection, _to_path_pairs(moves)))

    def copy_files(self, context: Context, moves: PathPairs) -> Plan:
        """Copy files and folders. from: a path or glob. A to that ends in / is a folder."""
        return self._build_plan(context, lambda selection: self._prepare_copy(selection, _to_path_pairs(moves)))

    def trash_files(self, context: Context, paths: Annotated[list[str], Field(min_length=1)]) -> Plan:
        """Put files, folders or globs in the trash."""
        return self._build_plan(context, lambda selection: self._prepare_trash(selection, paths))

    def _prepare_move(self, selection: PathSelection, pairs: Sequence[tuple[str, str]]) -> BulkOperation:
        items = assign_targets(selection, pairs, is_move=True)
        changes = []
        for item in items:
            if not stat.S_ISREG(item.stat_result.st_mode):
                selection.scan_moved_item(item)
            check_format(selection, item)
            always_ask = item.is_sensitive
            changes += [
                (item.path, always_ask),
                (item.target, always_ask or (_is_renamed(item) and is_sensitive_name(item.target))),
            ]
        steps = [(Move(item.path, item.target, filesystem.get_identity_from_stat(item.stat_result)),) for item in items]
        if any(
            filesystem.is_cross_device(*pair)
            for pair in {(item.directory, get_parent_directory(item.target)) for item in items}
        ):
            self.files.check([step for (step,) in steps])  # raises for entries that cannot cross devices
        return BulkOperation("Move", "Moved", items, steps=steps, effects=selection.get_write_effects(changes))

    def _prepare_copy(self, selection: PathSelection, pairs: Sequence[tuple[str, str]]) -> BulkOperation:
        items = [_follow_symlink(selection, item) for item in assign_targets(selection, pairs, is_move=False)]
        steps = []
        changes = []
        read_effects = []
        for item in items:
            parts = [item, *(selection.list_descendants(item) if item.is_directory else ())]
            for part in parts:
                _check_copyable(selection, part)
            check_format(selection, item)
            steps.append(
                [
                    Copy(
                        part.path,
                        item.target + part.path[len(item.path) :],
                        filesystem.get_identity_from_stat(part.stat_result),
                    )
                    for part in parts
                ]
            )
            changes.append((item.target, item.is_sensitive or is_sensitive_name(item.target)))
            file_effects = (
                self.paths.get_read_effect(part.path) for part in parts[1:] if stat.S_ISREG(part.stat_result.st_mode)
            )
            read_effects += [
                self.paths.get_read_effect(item.path),
                *(effect for effect in file_effects if effect.always_ask),
            ]
        return BulkOperation(
            "Copy", "Copied", items, steps=steps, effects=[*read_effects, *selection.get_write_effects(changes)]
        )

    def _prepare_trash(self, selection: PathSelection, raw_paths: Sequence[str]) -> BulkOperation:
        items_by_path = {item.path: item for raw_path in raw_paths for item in selection.find_items(raw_path)}
        is_within_selection = cache(
            lambda directory: any(ancestor in items_by_path for ancestor in (directory, *iter_ancestors(directory)))
        )
        items = [item for item in items_by_path.values() if not is_within_selection(item.directory)]
        trash_allocator = TrashAllocator()
        for item in items:
            if not stat.S_ISREG(item.stat_result.st_mode):
                selection.scan_moved_item(item)
            trash_allocator.get_trash_directory(item.directory)
        steps = [(Trash(item.path, filesystem.get_identity_from_stat(item.stat_result)),) for item in items]
        return BulkOperation(
            "Trash",
            "Trashed",
            items,
            steps=steps,
            effects=selection.get_write_effects([(item.path, item.is_sensitive) for item in items]),
        )

    def _build_plan(self, context: Context, prepare_operation: Callable[[PathSelection], BulkOperation]) -> Plan:
        selection = PathSelection(self.paths, context)
        try:
            operation = prepare_operation(selection)
        except AccessRefusedError, ToolCancelledError:
            raise
        except ToolError as error:
            if not selection.searched_directories:
                raise
            return self._require_read_access(selection, partial(raise_error, error))
        notices = selection.format_skip_notices()
        if not operation.items:
            no_match_error = ToolError(f"{'. '.join(notices)}. Use list_files to see what is there.")
            no_change_output = ToolOutput("Everything is there already.", "no change")
            return self._require_read_access(
                selection, partial(raise_error, no_match_error) if notices else lambda _: no_change_output
            )
        format_heading = cache(partial(format_directory_heading, self.paths))
        groups = [format_heading(get_parent_directory(item.target or item.path)) for item in operation.items]
        order = sorted(range(len(groups)), key=groups.__getitem__)
        operation = replace(
            operation,
            items=[operation.items[index] for index in order],
            steps=[operation.steps[index] for index in order],
        )
        rows = tuple(
            _build_preview_row(item, groups[index], format_heading)
            for item, index in zip(operation.items, order, strict=True)
        )
        steps = [step for item_steps in operation.steps for step in item_steps]
        plan = Plan(
            self._format_title(operation.verb, operation.items),
            ChangeListPreview(". ".join([_format_totals(operation.items), *notices]), rows),
            partial(self._execute_operation, operation, rows, notices),
            effects=(
                *selection.get_read_effects(),
                *operation.effects,
                *get_trash_effects(self.files.journal, context, steps),
            ),
            check=partial(self._check_preconditions, context, operation),
        )
        return self.files.add_warnings(plan, steps)

    def _check_preconditions(self, context: Context, operation: BulkOperation) -> None:
        self.files.check([step for steps in operation.steps for step in steps])
        selection = PathSelection(self.paths, context)
        # The approval request showed the totals of each directory, so its contents must be unchanged too.
        scan_directory = selection.list_descendants if operation.verb == "Copy" else selection.scan_moved_item
        for item in operation.items:
            if not item.is_directory:
                continue
            current_item = SelectedPath(item.path, item.stat_result)
            scan_directory(current_item)
            if current_item.content_hash != item.content_hash:
                raise ToolError(
                    f"{selection.path_checker.format_path(item.path)} changed after it was shown. List it again first."
                )

    def _require_read_access(self, selection: PathSelection, run: Callable[[Context], ToolOutput]) -> Plan:
        """Return a plan that needs read access to the searched directories, because glob results disclose contents."""
        directories = [effect.target for effect in selection.get_read_effects()]
        return (
            read_plan(self.paths, directories, run)
            if directories
            else Plan("Nothing to do", ChangeListPreview("", ()), run)
        )

    def _execute_operation(
        self, operation: BulkOperation, rows: Sequence[ChangeRow], notices: Sequence[str], context: Context
    ) -> ToolOutput:
        selected_indexes = [index for index in range(len(rows)) if index not in context.skipped_rows]
        lines = []
        if context.skipped_rows:
            moves = {
                index: step for index, steps in enumerate(operation.steps) for step in steps if isinstance(step, Move)
            }
            skipped_moves = [move for index, move in moves.items() if index in context.skipped_rows]
            blocked_moves = renames.find_blocked_moves(
                [move for index, move in moves.items() if index not in context.skipped_rows], skipped_moves
            )
            blocked_rows = [
                format_change_row(rows[index]) for index in selected_indexes if moves.get(index) in blocked_moves
            ]
            if blocked_rows:
                lines += [
                    "These stay too, because an unticked file keeps the name that each needs:",
                    *truncate_name_list(blocked_rows),
                ]
            selected_indexes = [index for index in selected_indexes if moves.get(index) not in blocked_moves]
        items = [operation.items[index] for index in selected_indexes]
        if not items:
            return ToolOutput("\n".join(["Nothing was changed.", *lines]), "no change")
        self.files.apply(
            context,
            self._format_title(operation.verb, items),
            [step for index in selected_indexes for step in operation.steps[index]],
        )
        format_path = self.paths.show
        lines += truncate_name_list(
            [
                escape_unprintable(f"{format_path(item.path)} → {format_path(item.target)}: {item.rename_reason}")
                for item in items
                if item.rename_reason
            ]
        )
        return ToolOutput(
            "\n".join([f"{operation.past_tense_verb} {_format_item_counts(items)}.", *lines, *notices]),
            _format_item_counts(items),
        )

    def _format_title(self, verb: str, items: Sequence[SelectedPath]) -> str:
        if verb == "Move" and all(item.directory == get_parent_directory(item.target) for item in items):
            verb = "Rename"
        subject = _format_item_counts(items) if len(items) > 1 else escape_unprintable(self.paths.show(items[0].path))
        return f"{verb} {subject}"


def _to_path_pairs(moves: Sequence[dict[str, str]]) -> list[tuple[str, str]]:
    return [(move["from"], move["to"]) for move in moves]


def _is_renamed(item: SelectedPath) -> bool:
    return item.name != item.target.rpartition(os.sep)[2]


def _follow_symlink(selection: PathSelection, link: SelectedPath) -> SelectedPath:
    """Replace a symlink with its target, which is what the user means to copy. A copied relative link would break."""
    if not stat.S_ISLNK(link.stat_result.st_mode):
        return link
    resolved_path = selection.paths.resolve(link.path)
    selection.check_no_pending_write(resolved_path)
    if not filesystem.path_exists(resolved_path):
        raise ToolError(f"{selection.path_checker.format_path(link.path)} is a link that leads nowhere. Leave it out.")
    item = SelectedPath(resolved_path, filesystem.read_stat(resolved_path))
    item.target = link.target
    item.rename_reason = link.rename_reason
    validate_target(selection, item)
    return item


def _check_copyable(selection: PathSelection, item: SelectedPath) -> None:
    if filesystem.is_cloud_placeholder(item.path, item.stat_result):
        raise ToolError(
            f"{selection.path_checker.format_path(item.path)} is only in the cloud. The user must download it first."
        )
    if not (item.is_directory or stat.S_ISREG(item.stat_result.st_mode) or stat.S_ISLNK(item.stat_result.st_mode)):
        raise ToolError(
            f"{selection.path_checker.format_path(item.path)} is not an ordinary file, so it cannot be copied."
        )


def _build_preview_row(item: SelectedPath, group: str, format_heading: Callable[[str], str]) -> ChangeRow:
    """Return the row for `item`. `group` is its destination directory or, for the trash, its source directory."""
    directory = format_heading(item.directory)
    name = escape_unprintable(item.name)
    suffix = "/" if item.is_directory else ""
    detail = format_size(item.size_bytes)
    if item.is_directory:
        detail = f"{format_count(item.file_count, 'file')}, {detail}"
    elif stat.S_ISLNK(item.stat_result.st_mode):
        detail = "link"
    detail = f"{detail}, {item.rename_reason}" if item.rename_reason else detail
    if not item.target:
        return ChangeRow(name + suffix, "", detail=detail, group=group)
    new_name = escape_unprintable(item.target.rpartition(os.sep)[2])
    if directory != group:
        name = f"{directory}{os.sep}{name}"
        new_name = f"{group}{os.sep}{new_name}"
    return ChangeRow(name + suffix, new_name + suffix, detail=detail, group=group)


def _format_item_counts(items: Sequence[SelectedPath]) -> str:
    directory_count = sum(item.is_directory for item in items)
    counts = ((len(items) - directory_count, "file"), (directory_count, "folder"))
    return " and ".join(format_count(count, noun) for count, noun in counts if count)


def _format_totals(items: Sequence[SelectedPath]) -> str:
    new_directory_count = sum(
        not filesystem.path_exists(directory)
        for directory in {get_parent_directory(item.target) for item in items if item.target}
    )
    renamed_count = sum(bool(item.rename_reason) for item in items)
    parts = [_format_item_counts(items), format_size(sum(item.size_bytes for item in items))]
    if new_directory_count:
        parts.append(f"into {format_count(new_directory_count, 'new folder')}")
    if renamed_count:
        parts.append(f"{renamed_count:,} renamed as the name is taken")
    return ", ".join(parts)

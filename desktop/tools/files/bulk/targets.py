"""Computing and validating the target of each item in a move or a copy, before approval is requested."""

import os
import stat
import sys
from collections.abc import Callable, Sequence
from functools import cache

from desktop.agent.approval.policy import is_within_directory
from desktop.agent.tool import AccessRefusedError, ToolError
from desktop.tools.changes import renames
from desktop.tools.changes.steps import Move
from desktop.tools.disk import filesystem
from desktop.tools.disk.paths import is_secret_name
from desktop.tools.documents.base.extension_check import declares_other_format, get_extension, matches_extension
from desktop.tools.files.bulk.selection import PathSelection, SelectedPath, get_parent_directory, iter_ancestors

MAX_NAME_BYTES = 255  # the limit of nearly every file system

# The key for comparing targets. On a case-insensitive Linux file system, the rename itself detects a collision.
_get_comparison_key: Callable[[str], str] = str if sys.platform == "linux" else renames.fold_path


def assign_targets(selection: PathSelection, pairs: Sequence[tuple[str, str]], *, is_move: bool) -> list[SelectedPath]:
    """Return the items to move or copy, each with a target that is unused or that another item vacates."""
    items_with_destinations = [
        (selection.find_items(source, write=is_move), raw_destination) for source, raw_destination in pairs
    ]
    moved_identities = {
        filesystem.get_identity_from_stat(item.stat_result)
        for items, _ in items_with_destinations
        for item in items
        if is_move and not stat.S_ISREG(item.stat_result.st_mode)
    }
    resolve_destination = cache(
        lambda raw_destination: _resolve_destination(selection, raw_destination, moved_identities)
    )
    for items, raw_destination in items_with_destinations:
        path, is_directory = resolve_destination(raw_destination)
        if len(items) > 1 and not is_directory:
            raise ToolError(
                f"{len(items):,} files cannot all become {raw_destination}. End it with / to make it a folder."
            )
        for item in items:
            if item.is_glob_match and not is_directory and "." in item.name and "." not in os.path.basename(path):
                raise ToolError(
                    f"There is no folder {raw_destination}. End it with / to make one, or give the file's new ending."
                )
            item.target = path + item.name if is_directory else path
    all_items = [item for items, _ in items_with_destinations for item in items]
    items = (
        _deduplicate_items(selection, all_items)
        if is_move
        else list({(item.path, item.target): item for item in all_items}.values())
    )
    # `Downloads/*` into `Downloads/Old/` must not match Old itself.
    target_ancestors = {
        ancestor
        for directory in {get_parent_directory(item.target) for item in items}
        for ancestor in (directory, *iter_ancestors(directory))
    }
    items = [
        item
        for item in items
        if not (item.is_glob_match and item.path in target_ancestors) and not (is_move and item.target == item.path)
    ]
    _avoid_collisions(selection, items, is_move)
    _check_no_nested_changes(selection, items, is_move)
    return items


def _resolve_destination(
    selection: PathSelection, raw_destination: str, moved_identities: set[filesystem.FileIdentity]
) -> tuple[str, bool]:
    """Return the resolved path and whether it is a destination directory, in which case it ends with a separator."""
    if "*" in raw_destination:
        raise ToolError(
            f"{raw_destination} cannot hold a *. Give a folder that ends with /, or one move for each new name."
        )
    if not raw_destination.endswith(("/", os.sep)):
        path = selection.path_checker.resolve_path(raw_destination)
        if (
            not (filesystem.path_exists(path) and filesystem.is_directory(path))
            or filesystem.read_identity(path) in moved_identities
        ):
            return path, False
    return os.path.join(selection.paths.resolve(raw_destination, write=True), ""), True


def _deduplicate_items(selection: PathSelection, items: Sequence[SelectedPath]) -> list[SelectedPath]:
    """Keep one item per path. An explicit name takes precedence over a glob, and an earlier glob over a later one."""
    items_by_path: dict[str, SelectedPath] = {}
    for item in items:
        earlier_item = items_by_path.setdefault(item.path, item)
        if earlier_item.is_glob_match and not item.is_glob_match:
            items_by_path[item.path] = item
        elif not item.is_glob_match and earlier_item.target != item.target:
            raise ToolError(
                f"{selection.path_checker.format_path(item.path)} cannot move to two places. Use copy_files for one."
            )
    return list(items_by_path.values())


def _avoid_collisions(selection: PathSelection, items: Sequence[SelectedPath], is_move: bool) -> None:
    """Give a numbered name to each item whose target is in use, and validate every target."""
    vacated_targets = (
        renames.find_occupied_targets([Move(item.path, item.target, (0, 0, 0)) for item in items]) if is_move else {}
    )
    reserved_keys = {_get_comparison_key(item.target) for item in items}
    assigned_keys: set[str] = set()
    next_numbers: dict[str, int] = {}
    for item in items:
        key = _get_comparison_key(item.target)
        if key in assigned_keys or (filesystem.path_exists(item.target) and item.target not in vacated_targets):
            next_numbers[key] = next_numbers.get(key, 1) + 1
            item.target = renames.find_unused_name(
                item.target,
                lambda path: _get_comparison_key(path) in reserved_keys or filesystem.path_exists(path),
                next_numbers[key],
            )
            item.rename_reason = "name was taken"
            reserved_keys.add(_get_comparison_key(item.target))
        assigned_keys.add(key)
        validate_target(selection, item)


def validate_target(selection: PathSelection, item: SelectedPath) -> None:
    """Raise ToolError if `item.target` is protected, invalid or inside `item`, or would disguise a secret file."""
    selection.path_checker.check_path(item.target)
    selection.check_no_pending_write(item.target)
    name = item.target.rpartition(os.sep)[2]
    if not stat.S_ISREG(item.stat_result.st_mode):
        selection.check_no_protected_paths(item.target)
        if is_within_directory(get_parent_directory(item.target), item.path):
            raise ToolError(
                f"{selection.path_checker.format_path(item.path)} cannot go inside itself. Choose a folder outside it."
            )
    if name == item.name:
        return
    if len(os.fsencode(name)) > MAX_NAME_BYTES or (sys.platform == "win32" and set(name) & set('<>:"|?*')):
        raise ToolError(f"{name!r} is too long for a name, or has characters that this system forbids. Change it.")
    if not item.is_directory and is_secret_name(item.path) and not is_secret_name(name):
        display_path = selection.path_checker.format_path(item.path)
        raise AccessRefusedError(
            f"{display_path} may hold passwords or keys. Under the name {name!r} it could be read without asking."
        )


def check_format(selection: PathSelection, item: SelectedPath) -> None:
    """Raise ToolError if `item.target` has a new extension, which declares a format that the contents are not in."""
    if not declares_other_format(item.path, item.target) or not filesystem.is_file(item.path):
        return
    display_path = selection.path_checker.format_path(item.path)
    extension = get_extension(item.target)
    if filesystem.is_cloud_placeholder(item.path, item.stat_result):
        raise ToolError(
            f"{display_path} is only in the cloud. The user must download it before it can be named {extension}."
        )
    real_path = os.path.realpath(item.path)
    with selection.paths.open_for_reading(real_path) as file:
        if matches_extension(file, item.target):
            return
    # The error discloses something of the contents, so it needs read access.
    selection.searched_directories[real_path] = None
    raise ToolError(
        f"{display_path} is not in {extension} format, and a new name does not convert it. "
        "Keep its extension, or use convert_file."
    )


def _check_no_nested_changes(selection: PathSelection, items: Sequence[SelectedPath], is_move: bool) -> None:
    """Refuse an operation whose result depends on the order of its items, because the user can skip any of them."""
    format_path = selection.path_checker.format_path
    changed_paths = {item.target for item in items} | {item.path for item in items if is_move}
    for directory in {get_parent_directory(item.target) for item in items} | {item.directory for item in items}:
        changed_ancestor = next(
            (path for path in (directory, *iter_ancestors(directory)) if path in changed_paths), None
        )
        if changed_ancestor:
            raise ToolError(
                f"This changes both {format_path(changed_ancestor)} and something inside it. Use one call for each."
            )
        existing_ancestor = filesystem.find_existing_ancestor(directory)
        if not filesystem.is_directory(existing_ancestor):
            raise ToolError(
                f"{format_path(existing_ancestor)} is a file, so nothing can go inside it. Choose another folder."
            )

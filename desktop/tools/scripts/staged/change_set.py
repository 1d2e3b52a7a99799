"""The changes that a script has staged, split into rows, with the dependencies between the rows."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from desktop.agent.approval.policy import Effect
from desktop.agent.approval.previews import ChangeListPreview, Preview
from desktop.agent.messages import JsonObject
from desktop.agent.tool import Plan
from desktop.tools.changes.staging import StagingArea
from desktop.tools.changes.steps import Copy, Move, Put, Step, Trash


@dataclass(frozen=True, eq=False)
class FileCall:
    """A call whose plan has run against the staging area, leaving only `steps` to apply."""

    title: str
    preview: Preview
    warning: str
    effects: tuple[Effect, ...]
    steps: tuple[Step, ...]
    accessed_paths: frozenset[str]  # the staged paths that the call looked up
    result_text: str
    plan: Plan | None = None  # kept for its `check`, and absent after a restart


@dataclass(frozen=True, eq=False)
class DeferredCall:
    """A call, such as `send_mail`, whose plan runs only after approval."""

    tool_name: str
    arguments: JsonObject
    plan: Plan
    pending_plans: tuple[Plan, ...]
    accessed_paths: frozenset[str]


StagedCall = FileCall | DeferredCall


@dataclass(eq=False)
class StagedRow:
    """The smallest part of a call that the user can untick."""

    call: StagedCall
    index: int  # among the rows of `call`
    steps: Sequence[Step] = ()
    dependencies: set[StagedRow] = field(default_factory=set)
    has_dependents: bool = False
    phase: int = 0  # the steps of one phase are independent, so they are applied as one journal action
    merged_calls: list[FileCall] = field(default_factory=list)  # earlier edits of the same file, which it includes


class _PathIndex:
    """Finds the rows that were registered for a path, an ancestor or a descendant."""

    def __init__(self) -> None:
        self._rows_by_path: dict[str, dict[StagedRow, None]] = defaultdict(dict)
        self._rows_by_ancestor: dict[str, dict[StagedRow, None]] = defaultdict(dict)

    def add_row(self, row: StagedRow, path: str, *, replaces_earlier_rows: bool) -> None:
        if replaces_earlier_rows:
            self._rows_by_path[path].clear()
        self._rows_by_path[path][row] = None
        for ancestor in _iter_ancestors(path):
            self._rows_by_ancestor[ancestor][row] = None

    def remove_row(self, row: StagedRow, path: str) -> None:
        self._rows_by_path[path].pop(row)
        for ancestor in _iter_ancestors(path):
            self._rows_by_ancestor[ancestor].pop(row)

    def find_rows(self, path: str, *, include_descendants: bool) -> set[StagedRow]:
        rows = {row for prefix in (path, *_iter_ancestors(path)) for row in self._rows_by_path.get(prefix, ())}
        return rows.union(self._rows_by_ancestor.get(path, ())) if include_descendants else rows


class ChangeSet:
    """The staged calls in order. Adding the same calls to a new instance reproduces the same rows."""

    def __init__(self, staging_area: StagingArea) -> None:
        self.staging_area = staging_area
        self.calls: list[StagedCall] = []
        self.rows: dict[StagedRow, None] = {}  # an ordered set
        self.file_call_count = 0
        self._writers = _PathIndex()
        self._copiers = _PathIndex()  # the rows that copy a path, which must run before a later change to it

    def add_deferred_call(self, call: DeferredCall) -> None:
        dependencies = self._find_writers(call.accessed_paths)
        row_count = len(call.plan.preview.rows) if isinstance(call.plan.preview, ChangeListPreview) else 1
        self._add_rows(
            call, [StagedRow(call, index, dependencies=set(dependencies)) for index in range(row_count or 1)]
        )

    def add_file_call(self, call: FileCall) -> None:
        rows = [StagedRow(call, index, steps) for index, steps in enumerate(_split_steps(call.steps))]
        # A generated file may contain anything that its call read.
        content_sources = self._find_writers(call.accessed_paths)
        preceding_rows: set[StagedRow] = set()
        for row in rows:
            if isinstance(row.steps[0], Put):
                row.dependencies |= content_sources
            for path in get_step_paths(row.steps[0]):
                row.dependencies |= self._writers.find_rows(path, include_descendants=True)
            for path in _get_written_paths(row.steps[0]):
                preceding_rows |= self._copiers.find_rows(path, include_descendants=True)
        if len(rows) == 1:
            self._merge_earlier_edit(rows[0])
        preceding_rows.update(*(row.dependencies for row in rows))
        phase = max((row.phase + 1 for row in preceding_rows), default=0)
        _link_rows_of_call(rows)
        for row in rows:
            row.phase = phase
            for path in _get_written_paths(row.steps[0]):
                self._writers.add_row(row, path, replaces_earlier_rows=True)
            if isinstance(row.steps[0], Copy):
                self._copiers.add_row(row, row.steps[0].source, replaces_earlier_rows=False)
        self.staging_area.show_steps(call.steps)
        self.file_call_count += 1
        self._add_rows(call, rows)

    def _add_rows(self, call: StagedCall, rows: Sequence[StagedRow]) -> None:
        self.calls.append(call)
        for row in rows:
            self.rows[row] = None
            for dependency in row.dependencies:
                dependency.has_dependents = True

    def _find_writers(self, paths: Iterable[str]) -> set[StagedRow]:
        return {row for path in paths for row in self._writers.find_rows(path, include_descendants=False)}

    def _merge_earlier_edit(self, row: StagedRow) -> None:
        """If `row` rewrites a staged file that nothing has used since, let it replace the row that staged that file."""
        put = row.steps[0]
        if not (isinstance(put, Put) and put.before.kind == put.after.kind == "file"):
            return
        for earlier_row in row.dependencies:
            earlier_put = earlier_row.steps[0]
            if (
                isinstance(earlier_put, Put)
                and earlier_put.path == put.path
                and isinstance(earlier_row.call, FileCall)
                and len(earlier_row.call.steps) == 1
                and not earlier_row.has_dependents
                and not self._copiers.find_rows(put.path, include_descendants=False)
            ):
                row.steps = [
                    replace(put, before=earlier_put.before, after=put.after._replace(mode=earlier_put.after.mode))
                ]
                row.dependencies = (row.dependencies | earlier_row.dependencies) - {earlier_row}
                row.merged_calls = [*earlier_row.merged_calls, earlier_row.call]
                del self.rows[earlier_row]
                self._writers.remove_row(earlier_row, put.path)
                self.staging_area.discard_content(earlier_put)
                return


def get_step_paths(step: Step) -> tuple[str, ...]:
    if isinstance(step, Put):
        return (step.path,)
    return (step.source,) if isinstance(step, Trash) else (step.source, step.target)


def _get_written_paths(step: Step) -> tuple[str, ...]:
    return (step.target,) if isinstance(step, Copy) else get_step_paths(step)


def _split_steps(steps: Sequence[Step]) -> list[list[Step]]:
    """Return the steps of each row. The copy of a directory is one row, with the copies of its descendants."""
    groups: list[list[Step]] = []
    for step in steps:
        first_step = groups[-1][0] if groups else None
        if (
            isinstance(step, Copy)
            and isinstance(first_step, Copy)
            and step.target.startswith(first_step.target + os.sep)
        ):
            groups[-1].append(step)
        else:
            groups.append([step])
    return groups


def _link_rows_of_call(rows: Sequence[StagedRow]) -> None:
    """Make each row depend on the rows of the same call that vacate its target or create a directory above it."""
    providers: dict[str, StagedRow] = {}
    for row in rows:
        step = row.steps[0]
        if isinstance(step, Move | Trash):
            providers[step.source] = row
        elif isinstance(step, Put) and step.after.kind == "folder":
            providers[step.path] = row
    for row in rows:
        target = get_step_paths(row.steps[0])[-1]
        row.dependencies |= {providers[path] for path in (target, *_iter_ancestors(target)) if path in providers} - {
            row
        }


def _iter_ancestors(path: str) -> Iterator[str]:
    while path := path.rpartition(os.sep)[0]:
        yield path

"""The one plan for everything that a script has staged: its preview, its precondition check and its execution."""

import asyncio
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from desktop.agent.approval.previews import ChangeListPreview, ChangeRow
from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.tool import Context, Plan, ToolCancelledError, ToolError, ToolOutput, build_subcall_id
from desktop.common.formatting import format_count
from desktop.common.threads import call_async
from desktop.tools.changes.staging import StagingArea
from desktop.tools.changes.steps import Put, Step
from desktop.tools.changes.trash_policy import get_trash_effects
from desktop.tools.disk import filesystem
from desktop.tools.disk.overlay import use_overlay
from desktop.tools.scripts.staged.change_set import ChangeSet, DeferredCall, FileCall, StagedCall, StagedRow
from desktop.tools.scripts.staged.rows import describe_rows, format_totals
from desktop.tools.toolbox import Kit

MAX_REPORTED_RESULTS = 4
MAX_RESULT_CHARACTERS = 300
MAX_WARNINGS = 5


class ScriptCard:
    """Builds and runs the plan for `change_set`. Its methods block, so call them on a worker thread."""

    def __init__(self, kit: Kit, change_set: ChangeSet, event_loop: asyncio.AbstractEventLoop) -> None:
        self._kit = kit
        self._change_set = change_set
        self._event_loop = event_loop
        self._displayed_rows: list[StagedRow] = []

    def build_plan(self, context: Context, stop_event: threading.Event) -> Plan:
        descriptions = describe_rows(self._kit.paths, self._change_set.rows, stop_event)
        self._displayed_rows = list(descriptions)
        calls = [call if isinstance(call, FileCall) else call.plan for call in self._change_set.calls]
        steps = [step for row in self._change_set.rows for step in row.steps]
        preview_rows = tuple(descriptions.values())
        plan = Plan(
            _capitalize(format_totals(self._displayed_rows)),
            ChangeListPreview(_format_summary(preview_rows), preview_rows),
            self._apply_rows,
            effects=(
                *dict.fromkeys(effect for call in calls for effect in call.effects),
                *get_trash_effects(self._kit.journal, context, steps),
            ),
            check=self._check_calls,
            delay_seconds=max((call.delay_seconds for call in calls if isinstance(call, Plan)), default=0),
        )
        plan = self._kit.files.add_warnings(plan, steps)
        warnings = list(filter(None, dict.fromkeys([plan.warning, *(call.warning for call in calls)])))
        if len(warnings) > MAX_WARNINGS:
            warnings[MAX_WARNINGS:] = [f"{len(warnings) - MAX_WARNINGS:,} more warnings are not shown."]
        return replace(plan, warning=" ".join(warnings))

    def _check_calls(self) -> None:
        """Check each call against the disk as the calls before it will leave it."""
        staging_area = StagingArea(self._change_set.staging_area.directory)
        with use_overlay(staging_area):
            for call, rows in _group_by_call(list(self._change_set.rows)).items():
                steps = [step for row in rows for step in row.steps]
                if call.plan and call.plan.check:
                    self._call_function(call.plan.check, staging_area)
                else:
                    self._kit.files.check(steps)
                staging_area.show_steps(steps)

    def _apply_rows(self, context: Context) -> ToolOutput:
        """Apply the ticked rows. Files come first, so that no mail is sent if one of them fails."""
        skipped_rows = {self._displayed_rows[index] for index in context.skipped_rows}
        rows = [row for row in self._change_set.rows if row not in skipped_rows]
        context = replace(context, skipped_rows=frozenset())
        rows_by_phase: dict[int, list[StagedRow]] = defaultdict(list)
        for row in rows:
            if row.steps:
                rows_by_phase[row.phase].append(row)
        applied_rows: list[StagedRow] = []
        results: list[str] = []
        try:
            for _, phase_rows in sorted(rows_by_phase.items()):
                steps = [
                    _refresh_step(step) if row.dependencies and row.phase else step
                    for row in phase_rows
                    for step in row.steps
                ]
                self._kit.files.apply(context, _capitalize(format_totals(phase_rows)), steps)
                applied_rows += phase_rows
            changed_calls = {row.call for row in skipped_rows}
            for number, (call, call_rows) in enumerate(_group_by_call(rows).items(), 1):
                if isinstance(call, DeferredCall):
                    context.progress(f"Changes made: {len(applied_rows):,} of {len(rows):,}")
                    results.append(self._run_deferred_call(context, call, call_rows, number))
                    applied_rows += call_rows
                elif call not in changed_calls:
                    results += [edit.result_text for edit in (*call_rows[0].merged_calls, call)]
        except Exception as error:
            raise _build_partial_failure_error(error, rows, applied_rows) from error
        if not rows:
            return ToolOutput("Nothing was changed.", "no change")
        lines = [f"Done: {format_totals(rows)}.", *_sample_results(results)]
        return ToolOutput("\n".join(lines), format_count(len(rows), "change"))

    def _run_deferred_call(self, context: Context, call: DeferredCall, rows: Sequence[StagedRow], number: int) -> str:
        if context.stopped.is_set():
            raise ToolCancelledError("The user pressed Stop.")
        leaves_machine = any(effect.kind.leaves_machine for effect in call.plan.effects)
        preview = call.plan.preview
        row_count = len(preview.rows) if isinstance(preview, ChangeListPreview) else 0
        context = replace(
            context,
            call_id=build_subcall_id(context.call_id, number) if leaves_machine else context.call_id,
            pending_plans=call.pending_plans,
            skipped_rows=frozenset(range(row_count)) - {row.index for row in rows},
        )
        try:
            output = self._call_function(call.plan.run, None, context)
        except Exception as error:
            raise _wrap_error(error, f"{call.plan.title}: {format_exception(error)}") from error
        return output.text if isinstance(output, ToolOutput) else str(output)

    def _call_function(self, function: Callable[..., Any], staging_area: StagingArea | None, *arguments: object) -> Any:
        async def call() -> Any:
            with use_overlay(staging_area):
                return await call_async(function, *arguments)

        return asyncio.run_coroutine_threadsafe(call(), self._event_loop).result()


def _format_summary(rows: Sequence[ChangeRow]) -> str:
    new_recipients = {address for row in rows if row.mail for address in row.mail.unknown_recipients}
    recipient_suffix = f", with {format_count(len(new_recipients), 'new recipient')}" if new_recipients else ""
    return f"{format_count(len(rows), 'change')} from a script{recipient_suffix}"


def _group_by_call(rows: Sequence[StagedRow]) -> dict[StagedCall, list[StagedRow]]:
    rows_by_call: dict[StagedCall, list[StagedRow]] = defaultdict(list)
    for row in rows:
        rows_by_call[row.call].append(row)
    return rows_by_call


def _refresh_step(step: Step) -> Step:
    """Replace the attributes of a staged entry in `step` with those of the entry that an earlier phase has written."""
    if not isinstance(step, Put):
        return step._replace(identity=filesystem.read_identity(step.source) or step.identity)
    state = filesystem.read_state(step.path)
    if step.before.kind == step.after.kind == "file" and state.has_same_content(step.before):
        return replace(step, before=state, after=step.after._replace(mode=state.mode))
    return step


def _sample_results(results: Sequence[str]) -> list[str]:
    """Return the longest of the tools' results, because a result that reports a problem is longer than the others."""
    counts = Counter(results)
    longest_results = sorted(counts, key=len, reverse=True)
    lines = [
        result[:MAX_RESULT_CHARACTERS] + (f" ({counts[result]:,} times)" if counts[result] > 1 else "")
        for result in longest_results[:MAX_REPORTED_RESULTS]
    ]
    if omitted_count := len(longest_results) - len(lines):
        lines.append(f"[{omitted_count:,} shorter results are not shown.]")
    return lines


def _build_partial_failure_error(
    error: Exception, rows: Sequence[StagedRow], applied_rows: Sequence[StagedRow]
) -> ToolError:
    applied_set = set(applied_rows)
    message = (
        f"{format_exception(error)}\nCompleted before that: {format_totals(applied_rows) or 'nothing'}. "
        f"Not completed: {format_totals([row for row in rows if row not in applied_set])}. "
        "Changes are made in the script's order, files first. Do not repeat those that were made."
    )
    return _wrap_error(error, message)


def _wrap_error(cause: Exception, message: str) -> ToolError:
    """Return an error with `message` and the result status of `cause`, such as "stopped"."""
    error = ToolError(message)
    error.status = cause.status if isinstance(cause, ToolError) else error.status
    return error


def _capitalize(text: str) -> str:
    return text[:1].upper() + text[1:]

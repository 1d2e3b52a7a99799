"""A tool call with its plan, and the conversion of its output or exception to a `ToolResult`."""

import asyncio
import inspect
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from desktop.agent.approval.previews import ChangeListPreview, add_dependent_rows, format_change_row
from desktop.agent.approval.requests import ApprovalItem, describe_edits
from desktop.agent.messages import ToolResult
from desktop.agent.tool import Context, Plan, ToolError, ToolOutput
from desktop.common.threads import call_async, resolve_result, run_in_thread

READ_MORE_TOOL_NAME = "read_more"  # the tool that reads the rest of a truncated result, if it is registered
MAX_STORED_RESULT_CHARACTERS = 2_000_000  # the part of a truncated result that stays readable

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class PreparedCall:
    """The mutable state of a call between `Tool.prepare` and its result."""

    call_ids: list[str]  # more than one if the plans of successive calls were merged
    context: Context
    plan: Plan
    is_private: bool
    edits: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)  # the user's decisions on this call's follow-up requests
    final_denial: str = ""  # the denial text, if denying a follow-up request also denied the rest of the reply
    is_revised: bool = False  # the user edited it on a card, so it needs approval even if no effect now does
    is_on_thread: bool = False
    # True if this call's batch waited for approval, so `plan.check` must run before execution.
    has_waited_for_approval: bool = False
    parent: PreparedCall | None = None  # the running call that passed this plan to `Context.request_approval`

    @property
    def approval_item(self) -> ApprovalItem:
        """The plan as the user sees it. Unticked rows are marked, so that the stored decision shows what ran."""
        title = self.plan.title
        preview = self.plan.preview
        skipped_rows = self.context.skipped_rows
        if skipped_rows and isinstance(preview, ChangeListPreview):
            rows = tuple(
                replace(row, detail="unticked") if index in skipped_rows else row
                for index, row in enumerate(preview.rows)
            )
            title = f"{title}, less {len(skipped_rows):,} unticked"
            preview = replace(preview, rows=rows)
        return ApprovalItem(tuple(self.call_ids), title, preview, warning=self.plan.warning)

    @property
    def is_undoable(self) -> bool:
        changing_kinds = [effect.kind for effect in self.plan.effects if effect.kind.changes_state]
        return bool(changing_kinds) and all(kind.is_undoable for kind in changing_kinds) and not self.plan.warning

    @property
    def has_side_effects(self) -> bool:
        """Whether running it twice could do harm."""
        return any(effect.kind.changes_state for effect in self.plan.effects)

    @property
    def is_preliminary(self) -> bool:
        """Whether this is a read by a call that stages its changes, which therefore is still safe to repeat."""
        return (self.parent or self).plan.stages_changes and not self.has_side_effects

    def skip_rows(self, indexes: frozenset[int]) -> None:
        """Leave out the unticked rows and every row that depends on them."""
        rows = self.plan.preview.rows if isinstance(self.plan.preview, ChangeListPreview) else ()
        self.context = replace(self.context, skipped_rows=add_dependent_rows(rows, indexes))

    def get_changed_values(self, values: Mapping[str, str]) -> dict[str, str]:
        """Return the entries of `values` that differ from the plan's current field values."""
        current_values = {form_field.name: form_field.value for form_field in self.plan.fields}
        return {name: value for name, value in values.items() if value != current_values.get(name)}

    async def revise_plan(self, values: Mapping[str, str]) -> None:
        """Replace the plan with one for the edited `values`, if the plan supports editing."""
        if self.plan.revise:
            current_values = {form_field.name: form_field.value for form_field in self.plan.fields}
            self.plan = await call_async(self.plan.revise, current_values | dict(values))
            self.edits |= values
            self.is_revised = True

    def start_task(self) -> asyncio.Task[ToolOutput | Exception]:
        """Run the plan in a new task. An exception from the plan becomes the task's return value."""

        async def run() -> ToolOutput | Exception:
            try:
                output = await resolve_result(await self._call_run())
            except Exception as error:
                return error
            return output if isinstance(output, ToolOutput) else ToolOutput(str(output))

        self.context.progress()
        return asyncio.create_task(run())

    async def _call_run(self) -> object:
        if inspect.iscoroutinefunction(self.plan.run):
            return self.plan.run(self.context)
        self.is_on_thread = True
        try:
            return await run_in_thread(self.plan.run, self.context)
        finally:
            self.is_on_thread = False

    def stop_task(self, task: asyncio.Task[ToolOutput | Exception]) -> None:
        """Signal the plan to stop, and cancel `task` unless it is applying side effects on a thread.

        Such a thread finishes its current step, so that its result reports what was really done.
        """
        self.context.stopped.set()
        if not (self.has_side_effects and self.is_on_thread):
            task.cancel()

    def build_results(self, outcome: ToolOutput | Exception, can_read_more: bool) -> list[ToolResult]:
        """Return one result for each id in `call_ids`, annotated with the user's edits and unticked rows."""
        if isinstance(outcome, Exception):
            result = build_error_result("", outcome, self.is_private)
        else:
            result = ToolResult(
                call_id="",
                content=outcome.text,
                summary=outcome.summary,
                images=outcome.images,
                links=outcome.links,
                is_private=self.is_private or outcome.is_private,
            )
        max_characters = self.context.max_result_characters
        edits = describe_edits(self.edits, max_characters // 4)
        result = replace(result, annotation="\n".join([*edits, *self.remarks, *self.describe_unticked_rows()]))
        return [
            truncate_result(replace(result, call_id=call_id), max_characters, can_read_more)
            for call_id in self.call_ids
        ]

    def describe_unticked_rows(self) -> list[str]:
        """Return a line that tells the model which rows the user unticked, or no lines if there are none."""
        if not (self.context.skipped_rows and isinstance(self.plan.preview, ChangeListPreview)):
            return []
        rows = [format_change_row(self.plan.preview.rows[index]) for index in sorted(self.context.skipped_rows)]
        return [
            (
                f"The user unticked {len(rows)}, which stay as they were: "
                f"{repr(rows)[: self.context.max_result_characters // 4]}"
            )
        ]


def format_exception(error: Exception) -> str:
    """Return the message that the model receives for `error`, and log the error if it is unexpected."""
    if isinstance(error, ToolError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f": {error.filename}" if error.filename else "")
    logger.warning("A tool raised", exc_info=error)
    return f"{type(error).__name__}: {error}"


def build_error_result(call_id: str, error: Exception, is_private: bool) -> ToolResult:
    tool_error = error if isinstance(error, ToolError) else ToolError()
    return ToolResult(
        call_id, format_exception(error), tool_error.status, is_private=is_private or tool_error.is_private
    )


def truncate_result(result: ToolResult, max_characters: int, can_read_more: bool) -> ToolResult:
    """Move content beyond `max_characters` to `overflow_content`, and tell the model how to read it."""
    if len(result.content) <= max_characters:
        return result
    instruction = (
        f'call {READ_MORE_TOOL_NAME} with id="{result.call_id}" and offset={max_characters}'
        if can_read_more
        else "ask for a smaller part"
    )
    marker = f"[Cut at {max_characters:,} of {len(result.content):,} characters. To read on, {instruction}.]"
    annotation = f"{marker}\n{result.annotation}".strip()
    return replace(
        result,
        content=result.content[:max_characters],
        overflow_content=result.content[max_characters:MAX_STORED_RESULT_CHARACTERS],
        annotation=annotation,
    )

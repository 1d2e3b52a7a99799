"""Runs a script's tool calls: a read goes through the gate at once, and a change is staged."""

import asyncio
import concurrent.futures
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from desktop.agent.approval.policy import READ, WRITE, Effect, is_within_any, is_within_directory
from desktop.agent.messages import JsonObject
from desktop.agent.tool import AccessRefusedError, Context, Plan, Tool, ToolCancelledError, ToolError, ToolOutput
from desktop.common.threads import call_async, run_in_thread
from desktop.tools.access import read_plan
from desktop.tools.changes.steps import Move, Put, Step
from desktop.tools.disk.overlay import Overlay, use_overlay
from desktop.tools.scripts.staged.change_set import ChangeSet, DeferredCall, FileCall
from desktop.tools.toolbox import Kit

MAX_VALUE_CHARACTERS = 200_000_000  # large enough that no tool pages its result
MAX_CHANGE_CALLS = 20_000
PERMISSION_CACHE_SECONDS = 0.2
MAX_NOTICES = 10


class ScriptLimitError(ToolError):
    """The script exceeded a limit. It ends the script, even if the script catches it."""


class ToolCaller:
    """The tools of one script run. Construct it on the event loop, and call its public methods on a worker thread."""

    def __init__(self, kit: Kit, context: Context, tools: Mapping[str, Tool], change_set: ChangeSet) -> None:
        self.tools = tools
        self.change_set = change_set
        self.stop_event = context.stopped
        self.has_private_data = False
        self.notices: dict[str, None] = {}  # an ordered set
        self._paths = kit.paths
        self._staging_area = change_set.staging_area
        self._gate_context = context
        self._event_loop = asyncio.get_running_loop()
        self._running_call: concurrent.futures.Future[Any] | None = None
        self._approved_reads: set[Effect] = set()
        self._permissions_expiry_time = 0.0
        self._readable_directories: dict[str, bool] = {}
        self._approved_directories: set[str] = set()
        self._pending_plans: tuple[Plan, ...] = ()
        self._tool_context = replace(
            context,
            is_script=True,
            max_result_characters=MAX_VALUE_CHARACTERS,
            progress=self.report_progress,
            request_approval=self._run_read,
        )

    def call_tool(self, tool: Tool, arguments: JsonObject, *, is_restored: bool = False) -> object:
        """Return the value of `tool` for the script. `is_restored` repeats a deferred call from before a restart."""
        self.has_private_data |= tool.is_private
        output = self._wait_for(self._call_tool(tool, arguments, is_restored))
        self.add_notices(output.notices)
        return output.text if output.value is None else output.value

    def add_notices(self, notices: Sequence[str]) -> None:
        for notice in notices:
            self.notices[notice if len(self.notices) < MAX_NOTICES else "Further notices are not shown."] = None

    def authorize_read(self, path: str) -> None:
        """Return once the resolved `path` may be read. The user is asked if no grant or earlier answer covers it."""
        self.has_private_data = True
        with use_overlay(self._staging_area):
            effect = self._paths.get_read_effect(path)
            if not effect.always_ask and self.is_directory_readable(os.path.dirname(path)):
                return
            plan = read_plan(self._paths, [path], lambda context: "")
        self._wait_for(self._run_read(plan))

    def is_directory_readable(self, directory: str) -> bool:
        """Return whether the files in `directory`, except secret ones, may be read without asking."""

        async def is_allowed() -> bool:
            return self._gate_context.is_allowed(Effect(READ, directory))

        if time.monotonic() > self._permissions_expiry_time:  # so that revoking a grant stops a running script's reads
            self._readable_directories = {}
            self._permissions_expiry_time = time.monotonic() + PERMISSION_CACHE_SECONDS
        if directory not in self._readable_directories:
            self._readable_directories[directory] = self._is_in_approved_directory(directory) or self._wait_for(
                is_allowed()
            )
        return self._readable_directories[directory]

    def record_approved_reads(self, effects: Sequence[Effect]) -> None:
        """Remember approved `effects`, so that the script does not ask again even if no grant was stored."""
        for effect in effects:
            if effect.kind == READ and (effect.always_ask or not self._gate_context.is_allowed(effect)):
                self._approved_reads.add(effect)
                if effect.offered_grant and not effect.always_ask:
                    self._approved_directories.add(effect.offered_grant.target)
        self._readable_directories = {
            path: True for path, is_readable in self._readable_directories.items() if is_readable
        }

    def cancel_running_call(self) -> None:
        """Cancel the call in progress, with its approval request. Set `stop_event` first."""
        if self._running_call:
            self._running_call.cancel()

    def _wait_for[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        with use_overlay(None):  # the task inherits this context, and the gate's listeners must see the real disk
            self._running_call = future = asyncio.run_coroutine_threadsafe(coroutine, self._event_loop)
        if self.stop_event.is_set():
            future.cancel()
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise ToolCancelledError("The user pressed Stop.") from None

    def report_progress(self, status: str = "", output: str = "") -> None:
        with use_overlay(None):
            self._gate_context.progress(status, output)

    async def _call_tool(self, tool: Tool, arguments: JsonObject, is_restored: bool) -> ToolOutput:
        self._staging_area.accessed_paths = set()
        self._staging_area.collected_steps = []
        context = replace(self._tool_context, pending_plans=() if tool.reads else self._pending_plans)
        plan = await _call_with_overlay(self._staging_area, tool.prepare, context, arguments)
        changing_kinds = {effect.kind for effect in plan.effects if effect.kind.changes_state}
        if not changing_kinds:
            return await self._run_read(plan)
        if len(self.change_set.calls) >= MAX_CHANGE_CALLS:
            raise ScriptLimitError(
                f"The script exceeded the limit of {MAX_CHANGE_CALLS:,} calls that change something. "
                "Pass lists to the functions that take them."
            )
        accessed_paths = frozenset(self._staging_area.accessed_paths)
        if not is_restored:  # a restored call's reads are approved with the card
            await self._approve_reads([effect for effect in plan.effects if effect.kind == READ])
            plan = replace(plan, effects=tuple(effect for effect in plan.effects if effect.kind != READ))
        if changing_kinds == {WRITE}:
            return await self._stage_file_call(tool, plan, context)
        self.change_set.add_deferred_call(DeferredCall(tool.name, arguments, plan, self._pending_plans, accessed_paths))
        self._pending_plans += (plan,)
        return ToolOutput(f"Staged: {plan.title}")

    async def _stage_file_call(self, tool: Tool, plan: Plan, context: Context) -> ToolOutput:
        _refuse_network_effects(plan)
        output = _to_output(await _call_with_overlay(self._staging_area, plan.run, context))
        steps = tuple(self._staging_area.collected_steps)
        accessed_paths = frozenset(self._staging_area.accessed_paths)
        # The script can read what it has staged, so changing or moving a file is also a way to read it.
        source_paths = _get_reused_paths(steps) if tool.name != "write_file" else []
        if source_paths:
            effects = await _call_with_overlay(self._staging_area, self._get_unapproved_reads, source_paths)
            await self._approve_reads(effects)
        if not steps:
            return output
        has_only_puts = all(isinstance(step, Put) for step in steps)  # the closures of such a plan hold its content
        call = FileCall(
            title=plan.title,
            preview=plan.preview,
            warning=plan.warning,
            effects=plan.effects,
            steps=steps,
            accessed_paths=accessed_paths,
            result_text=output.text,
            plan=None if has_only_puts else plan,
        )
        await run_in_thread(self.add_file_call, call)
        return replace(output, text=f"Staged: {plan.title}")  # the tool's own text would claim that it is done

    def add_file_call(self, call: FileCall) -> None:
        self.change_set.add_file_call(call)
        # Pending mails share attachments by path, and this call may have changed one.
        self._pending_plans = tuple(
            plan for plan in self._pending_plans if not getattr(plan.preview, "attachments", ())
        )

    def _get_unapproved_reads(self, paths: Sequence[str]) -> list[Effect]:
        effects = map(self._paths.get_read_effect, paths)
        return [effect for effect in effects if not self._is_read_approved(effect)]

    async def _approve_reads(self, effects: Sequence[Effect]) -> None:
        """Ask on one card for the `effects` that are not allowed. One effect stands for all that offer its grant."""
        is_directory_allowed = cache(lambda directory: self._gate_context.is_allowed(Effect(READ, directory)))
        targets_by_grant: dict[object, str] = {}
        for effect in effects:
            key = effect.offered_grant or effect.target
            if not (
                key in targets_by_grant
                or (not effect.always_ask and is_directory_allowed(os.path.dirname(effect.target)))
                or self._is_read_approved(effect)
                or self._gate_context.is_allowed(effect)
            ):
                targets_by_grant[key] = effect.target
        targets = list(targets_by_grant.values())
        if targets:
            plan = await _call_with_overlay(self._staging_area, read_plan, self._paths, targets, lambda context: "")
            await self._run_read(plan)

    async def _run_read(self, plan: Plan) -> ToolOutput:
        """Take `plan`, which changes nothing, through the gate, and run it against the staging area."""
        _refuse_network_effects(plan)
        effects = tuple(effect for effect in plan.effects if not self._is_read_approved(effect))

        async def run(context: Context) -> ToolOutput:
            self.record_approved_reads(effects)
            return _to_output(await _call_with_overlay(self._staging_area, plan.run, self._tool_context))

        async def check() -> None:
            if plan.check:
                await _call_with_overlay(self._staging_area, plan.check)

        with use_overlay(None):
            return await self._gate_context.request_approval(
                replace(plan, run=run, effects=effects, check=check, fields=(), revise=None)
            )

    def _is_read_approved(self, effect: Effect) -> bool:
        if effect.kind != READ:
            return False
        if effect in self._approved_reads:
            return True
        if not effect.always_ask and self._is_in_approved_directory(effect.target):
            return True
        # A staged entry was made from approved reads. If it hides an entry on disk, a tool might read that instead.
        backing_path = self._staging_area.get_backing_path(effect.target)
        is_only_staged = backing_path != effect.target and not os.path.lexists(effect.target)
        is_generated = is_within_directory(backing_path, str(self._staging_area.directory))
        return is_only_staged and (is_generated or not effect.always_ask)

    def _is_in_approved_directory(self, path: str) -> bool:
        return is_within_any(path, tuple(self._approved_directories))


async def _call_with_overlay(
    overlay: Overlay, function: Callable[..., Any | Awaitable[Any]], *arguments: object
) -> Any:
    with use_overlay(overlay):
        return await call_async(function, *arguments)


def _to_output(result: object) -> ToolOutput:
    return result if isinstance(result, ToolOutput) else ToolOutput(str(result))


def _refuse_network_effects(plan: Plan) -> None:
    """Refuse a plan that would send data elsewhere, or change more than files, before the card is approved."""
    for effect in plan.effects:
        kind = effect.kind
        if (kind.leaves_machine and not kind.reads_private_data) or (kind.changes_state and kind != WRITE):
            raise AccessRefusedError(f"{plan.title}: a script cannot do this. Call the tool outside the script.")


def _get_reused_paths(steps: Sequence[Step]) -> list[str]:
    """Return the existing paths whose content `steps` keep in a staged entry."""
    return [
        step.path if isinstance(step, Put) else step.source
        for step in steps
        if isinstance(step, Move) or (isinstance(step, Put) and step.before.kind == "file")
    ]

"""One run of a script: execute it against a staging area, then request approval of everything that it staged."""

import asyncio
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from desktop.agent.approval.policy import Effect
from desktop.agent.tool import AccessRefusedError, Context, DeniedError, ToolError, ToolOutput
from desktop.common.threads import run_in_thread
from desktop.tools.changes.staging import StagingArea
from desktop.tools.disk import filesystem
from desktop.tools.disk.overlay import use_overlay
from desktop.tools.scripts.dialect import adapt_code, build_prelude
from desktop.tools.scripts.host.file_access import FileAccess
from desktop.tools.scripts.host.functions import ScriptFunctions
from desktop.tools.scripts.host.system_calls import SystemCallHandler
from desktop.tools.scripts.host.tool_calls import ToolCaller
from desktop.tools.scripts.sandbox import Host, run_code
from desktop.tools.scripts.staged.card import ScriptCard
from desktop.tools.scripts.staged.change_set import ChangeSet, FileCall
from desktop.tools.scripts.staged.manifest import get_staging_directory, load_manifest, save_manifest
from desktop.tools.scripts.time_zones import get_zone_offset
from desktop.tools.toolbox import Kit

NO_OUTPUT_MESSAGE = "The code ran and printed nothing. Use print() to see a result."


@dataclass(frozen=True)
class Script:
    code: str
    inputs: Sequence[tuple[str, str]] = ()  # for each entry of `files`, a resolved path and a glob below it, if any
    items: Sequence[str] = ()
    approved_effects: Sequence[Effect] = ()  # the reads of `inputs`


class ScriptRun:
    """Construct it on the event loop, with the context that the gate passed to the plan's `run`."""

    def __init__(self, kit: Kit, context: Context, script: Script) -> None:
        self._kit = kit
        self._context = context
        self._script = script
        self._directory = get_staging_directory(kit.data_directory, context.history.chat_id, context.call_id)
        self._change_set = ChangeSet(StagingArea(self._directory))
        tools = {name: tool for name, tool in context.tools.items() if tool.is_scriptable}
        self._caller = ToolCaller(kit, context, tools, self._change_set)
        self._caller.record_approved_reads(script.approved_effects)
        self._caller.has_private_data = bool(script.inputs or script.items)

    async def run(self) -> ToolOutput:
        """Return the script's output and the outcome of its card.

        On cancellation the staging directory is kept, because Sayso may be quitting with the card unanswered.
        """
        try:
            output = await self._run_and_apply()
        except asyncio.CancelledError:
            self._context.stopped.set()
            self._caller.cancel_running_call()
            raise
        except Exception as error:
            if isinstance(error, ToolError):
                error.is_private = self._caller.has_private_data  # the message may quote the user's data
            await self._remove_staged_files()
            raise
        await self._remove_staged_files()
        return replace(output, is_private=self._caller.has_private_data)

    async def _run_and_apply(self) -> ToolOutput:
        printed_text = await run_in_thread(self._restore_or_execute)
        if not self._change_set.rows:
            return ToolOutput(printed_text or NO_OUTPUT_MESSAGE)
        card = ScriptCard(self._kit, self._change_set, asyncio.get_running_loop())
        plan = await run_in_thread(card.build_plan, self._context, self._context.stopped)
        printed_suffix = f"\n\nThe script printed:\n{printed_text}" if printed_text else ""
        try:
            output = await self._context.request_approval(plan)
        except DeniedError:
            raise DeniedError(f"None of the script's changes was made: {plan.title}.{printed_suffix}") from None
        return replace(output, text=output.text + printed_suffix)

    async def _remove_staged_files(self) -> None:
        await run_in_thread(shutil.rmtree, self._directory, ignore_errors=True)

    def _restore_or_execute(self) -> str:
        """Fill the change set and return the script's output. A script that ended before a restart does not run."""
        if manifest := load_manifest(self._directory):
            self._caller.has_private_data = True
            for call in manifest.calls:
                if isinstance(call, FileCall):
                    self._caller.add_file_call(call)
                elif call[0] in self._caller.tools:
                    self._caller.call_tool(self._caller.tools[call[0]], call[1], is_restored=True)
                else:
                    raise ToolError(f"Nothing was changed, because {call[0]} is no longer available.")
            return manifest.output
        shutil.rmtree(self._directory, ignore_errors=True)  # a crash may have left part of an earlier run
        try:
            with use_overlay(self._change_set.staging_area):
                output = self._execute_code()
        except ToolError as error:
            if self._change_set.rows:
                raise type(error)(f"{error}\nThe script did not finish, so none of its changes was made.") from None
            raise
        output = "\n".join(filter(None, [output, *(f"[{notice}]" for notice in self._caller.notices)]))
        if self._change_set.rows:
            save_manifest(self._directory, output, self._change_set.calls)
        return output

    def _execute_code(self) -> str:
        context = replace(self._context, progress=self._caller.report_progress)
        files = FileAccess(self._kit, self._caller, context)
        functions = ScriptFunctions(self._caller, files)
        code = adapt_code(self._script.code, {name for name, tool in self._caller.tools.items() if not tool.reads})
        handler = SystemCallHandler(self._kit.paths, files, self._caller, code.imported_modules)
        callbacks: dict[str, Callable[..., object]] = {
            "_call": functions.call_function,
            "_read_ahead": files.read_ahead,
            "_get_help": functions.get_help,
            "_get_zone_offset": get_zone_offset,
        }
        host = Host(
            prelude=build_prelude(functions.tools.values(), code),
            inputs={
                "files": [self._kit.paths.show(path) for path in self._expand_inputs(files)],
                "items": list(self._script.items),
                "_can_read_ahead": not code.writes_directly,
            },
            callbacks={name: functions.guard_callback(callback) for name, callback in callbacks.items()},
            handle_system_call=functions.guard_callback(handler),
            working_directory=handler.working_directory,
            should_terminate=lambda: functions.fatal_error is not None,
            function_hint=f"These functions need no import: {', '.join(functions.tools)}. help() describes them.",
        )
        try:
            output = run_code(code, host, context)
        except ToolError as error:
            if functions.last_refusal and f"PermissionError: {functions.last_refusal}" in str(error):
                error = AccessRefusedError(str(error))
            raise functions.fatal_error or error from None
        if functions.fatal_error:
            raise functions.fatal_error
        files.flush_buffers()
        return output

    def _expand_inputs(self, files: FileAccess) -> list[str]:
        paths: list[str] = []
        for root, pattern in self._script.inputs:
            files.input_paths.add(root)
            if filesystem.is_directory(root):
                entries = files.list_tree(root, pattern or "**")
                paths += [entry.path for _, entry in entries if entry.is_file(follow_symlinks=False)]
            elif os.path.lexists(root):
                paths.append(root)
            else:
                raise ToolError(f"{self._kit.paths.show(root)} does not exist. Use list_files to find it.")
        files.add_input_paths(paths)
        return list(dict.fromkeys(paths))

"""The `think` and `run_python` tools."""

import importlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.history import History, HistoryView
from desktop.agent.messages import Attachment, ToolCall, UserMessage, generate_id
from desktop.agent.tool import Context, DependencyPendingError, Plan, Tool, ToolError, ToolOutput, planned, tool
from desktop.common.threads import pause_gc_for_import, run_in_thread
from desktop.tools.access import read_plan
from desktop.tools.disk.filesystem import find_existing_ancestor, path_exists
from desktop.tools.disk.globs import is_glob_pattern
from desktop.tools.toolbox import DiagnosticResult, Kit, Toolbox
lazy from desktop.tools.scripts.dialect import adapt_code
lazy from desktop.tools.scripts.runner import Script, ScriptRun
lazy from desktop.tools.scripts.sandbox import Host, run_code
lazy from desktop.tools.scripts.staged.manifest import remove_stale_directories


def think(thought: str) -> str:
    """Think a hard step through. In a long job, show your plan as "- [ ]" lines."""
    return "Noted."


def build_script_call(code: str) -> ToolCall:
    """Return the call that runs the saved script `code`. Add it to the history in a `Reply`."""
    return ToolCall(generate_id()[:9], "run_python", {"code": code})


def build_items_attachment(items: Sequence[str]) -> Attachment:
    """Return the attachment of a schedule's message that gives the turn's scripts their list `items`.

    They are not an argument of the call, because a model would later read that outside the data delimiters.
    """
    return Attachment("items", "application/json", json.dumps(list(items), ensure_ascii=False, indent=0))


def _get_items(history: HistoryView) -> list[str]:
    message = history.find_last(UserMessage)
    has_items = message and message.origin == "schedule" and message.attachments
    return list(json.loads(message.attachments[0].text)) if message and has_items else []


class ComputeToolbox(Toolbox):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._tools = [tool(think, pure=True), planned(self.run_python, is_private=False)]

    def tools(self) -> Sequence[Tool]:
        return self._tools

    def run_python(self, context: Context, code: str, files: Sequence[str] = ()) -> Plan:
        """Run Python for exact sums, and for any job over more than a few files, rows or mails: never retype data.
        The file, mail and calendar tools are functions there; help() lists them. list_files gives [{path, size,
        modified}], read_file the whole text, read_table(path) rows as dicts, search_mail [{id, from, to, subject,
        date}]. extract_fields(sources, {name: description}) has a model read each item. The user approves all
        changes on one card at the end. Few modules (csv, re, json…), no yield. Print only samples and answers."""
        if context.pending_plans:
            raise DependencyPendingError
        _load_runner()
        inputs = [self._resolve_input(raw_path) for raw_path in files]

        async def run(context: Context) -> ToolOutput:
            return await ScriptRun(
                self.kit, context, Script(code, inputs, _get_items(context.history), plan.effects)
            ).run()

        if inputs:
            plan = read_plan(self.kit.paths, list(dict.fromkeys(root for root, _ in inputs)), lambda context: "")
        else:
            plan = Plan("Run Python", DetailsPreview((("Code", code),)), run)
        return replace(plan, run=run, stages_changes=True)

    async def before_turn(self, history: History) -> None:
        call_ids = [call.id for call in history.get_pending_calls()]
        await run_in_thread(self._remove_stale_files, history.chat_id, call_ids)

    async def run_diagnostics(self) -> Sequence[DiagnosticResult]:
        try:
            await run_in_thread(lambda: run_code(adapt_code("1 + 1"), Host(), Context()))
        except ToolError as error:
            return [DiagnosticResult("Python", False, str(error))]
        return [DiagnosticResult("Python", True, "The sandbox for calculations runs.")]

    def _resolve_input(self, raw_path: str) -> tuple[str, str]:
        """Return the resolved file or directory for an entry of `files`, and the glob below it, if there is one."""
        path = self.kit.paths.resolve(raw_path)
        if path_exists(path) or not is_glob_pattern(raw_path):
            return path, ""
        root = find_existing_ancestor(path)
        return root, path[len(root) :].lstrip(os.sep).replace(os.sep, "/")

    def _remove_stale_files(self, chat_id: str, pending_call_ids: Sequence[str]) -> None:
        if any((self.kit.data_directory / "staging").glob("*")):  # checked first, to avoid the import in most turns
            remove_stale_directories(self.kit.data_directory, chat_id, pending_call_ids)


def _load_runner() -> None:
    """Import the runner on this worker thread, so that its first use on the event loop does not block."""
    with pause_gc_for_import():
        importlib.import_module("desktop.tools.scripts.runner")

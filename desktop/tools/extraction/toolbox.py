"""The toolbox for `extract_fields`."""

import json
from collections.abc import Sequence
from functools import cached_property

from desktop.agent.messages import JsonObject
from desktop.agent.tool import Context, Plan, Tool, ToolError, ToolOutput, make_scriptable, planned
from desktop.common.formatting import format_count
from desktop.common.threads import run_in_thread
from desktop.tools.access import read_plan
from desktop.tools.model_access import ModelUnavailableError
from desktop.tools.toolbox import Kit, Toolbox
lazy from desktop.tools.extraction.cache import ExtractionCache
lazy from desktop.tools.extraction.job import ExtractionJob
lazy from desktop.tools.extraction.request import ExtractionRequest
lazy from desktop.tools.extraction.sources import expand_sources

MAX_FIELDS = 100
_RESERVED_NAMES = ("source", "error", "unverified")
_MAX_REPORTED_SOURCES = 5


class ExtractionToolbox(Toolbox):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._tools = make_scriptable([planned(self.extract_fields, reads=True, load_on_demand=True)])

    def tools(self) -> Sequence[Tool]:
        return self._tools

    async def close(self) -> None:
        if "_cache" in vars(self):
            self._cache.database.close()

    def extract_fields(
        self, context: Context, sources: list[str], fields: dict[str, str], instructions: str = ""
    ) -> Plan:
        """Have a model read each source (path, glob or mail id) and return one row each: source, the fields
        (name: description), and error if it failed. For what code cannot parse. Call it from run_python."""
        if not 0 < len(fields) <= MAX_FIELDS:
            raise ToolError(f"Give 1 to {MAX_FIELDS} fields, as an object of names and descriptions.")
        if reserved_names := [name for name in fields if name in _RESERVED_NAMES]:
            raise ToolError(f"The field name {reserved_names[0]!r} is used by every row. Choose another name.")
        expanded_sources, read_paths, notices = expand_sources(self.kit.paths, context, sources)
        request = ExtractionRequest(fields, instructions)
        job_type = ExtractionJob  # resolves the lazy import on this thread, not on the event loop
        cache = self._cache

        async def run(context: Context) -> ToolOutput:
            model_name = self.kit.settings.current.extraction_model
            try:
                model = await self.kit.models.open_model(context.history.chat_id, model_name)
            except ModelUnavailableError as error:
                raise ToolError(f"Nothing was extracted. {error}") from None
            job = job_type(paths=self.kit.paths, context=context, request=request, model=model, cache=cache)
            return await run_in_thread(_format_rows, await job.extract_rows(expanded_sources), notices)

        return read_plan(self.kit.paths, list(dict.fromkeys(read_paths)), run)

    @cached_property
    def _cache(self) -> ExtractionCache:
        return ExtractionCache(self.kit.data_directory / "extraction.db")


def _format_rows(rows: list[JsonObject], notices: Sequence[str]) -> ToolOutput:
    summary = format_count(len(rows), "item")
    if failed_count := sum("error" in row for row in rows):
        summary += f", {failed_count:,} failed"
    lines = [f"{summary}.", *(f"[{notice}]" for notice in notices)]
    if any("unverified" in row for row in rows):
        lines.append("`unverified` lists fields whose amount or date does not occur in the item's text. Check those.")
    lines += [json.dumps(row, ensure_ascii=False) for row in rows]
    return ToolOutput("\n".join(lines), summary, value=rows, notices=(*notices, *_build_row_notices(rows)))


def _build_row_notices(rows: list[JsonObject]) -> list[str]:
    """Report failed and unverified rows in a script's result, because the script may neither print nor save them."""
    notices = []
    for key, description in (("error", "failed"), ("unverified", "gave an amount or date that is not in the text")):
        if sources := [row["source"] for row in rows if key in row]:
            notices.append(
                f"extract_fields {description} for {format_count(len(sources), 'item')} (see `{key}`), including "
                f"{', '.join(sources[:_MAX_REPORTED_SOURCES])}."
            )
    return notices

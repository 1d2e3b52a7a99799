"""The `read_more` tool, which pages through a truncated tool result."""

from collections.abc import Sequence
from functools import cached_property

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.context.truncation import find_full_text
from desktop.agent.tool import Context, Plan, Tool, ToolError, ToolOutput, planned
from desktop.tools.toolbox import Toolbox


class ReadMoreToolbox(Toolbox):
    def tools(self) -> Sequence[Tool]:
        return self._tools

    @cached_property
    def _tools(self) -> list[Tool]:
        return [planned(read_more, reads=True, is_private=False)]  # the original result already set the taint state


def read_more(context: Context, id: str, offset: int) -> Plan:
    """Read on in a result that was cut."""
    if (full_text := find_full_text(context.history.messages, id)) is None:
        raise ToolError(f"Nothing has the id {id!r}. Use the id from the marker where it was cut.")
    if not 0 <= offset < len(full_text):
        raise ToolError(
            f"Only {len(full_text):,} characters of that result were kept. Ask its tool for a smaller part."
        )
    end = offset + context.max_result_characters - 200
    marker = f"\n[To read on, call read_more with offset={end}.]" if end < len(full_text) else ""
    return Plan("Read on", DetailsPreview(()), lambda _: ToolOutput(full_text[offset:end] + marker))

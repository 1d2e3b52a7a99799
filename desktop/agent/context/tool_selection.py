"""Defers tool definitions that would take too much of the context window until the model loads them.

Only the prompt is affected: the gate has every tool, so a deferred tool can still be called by name.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.context.tokens import estimate_spec_tokens, estimate_text_tokens
from desktop.agent.messages import ToolSpec
from desktop.agent.tool import Context, Plan, Tool, ToolError, ToolOutput, planned

LOAD_TOOLS_NAME = "load_tools"
MAX_DEFINITION_TOKENS = 8000  # for definitions that the model did not load, whatever the context window
MAX_PROMPT_TOOLS = 96  # with `MAX_LOADED_TOOLS` more, the total stays under OpenAI's limit of 128
MAX_LOADED_TOOLS = 30
MAX_SEARCH_MATCHES = 5


class ToolSelector:
    """Selects the tool definitions for one chat's prompt, and provides the `load_tools` tool."""

    def __init__(self, loaded_names: Iterable[str] = ()) -> None:
        self.loaded_names = tuple(loaded_names)  # oldest first
        self.deferred_tools: dict[str, Tool] = {}  # omitted from the prompt unless loaded
        self._max_loaded_tokens = MAX_DEFINITION_TOKENS

    def select_specs(self, tools: Sequence[Tool], context_window: int | None) -> tuple[ToolSpec, ...]:
        """Return the definitions for the prompt, and record the other `tools` in `deferred_tools`."""
        context_window = context_window or 3 * MAX_DEFINITION_TOKENS
        max_tokens = min(MAX_DEFINITION_TOKENS, context_window // 3)
        self._max_loaded_tokens = min(MAX_DEFINITION_TOKENS, context_window // 6)
        selected_names = _select_prompt_tools(tools, max_tokens, context_window * 2 // 5)
        self.deferred_tools = {tool.name: tool for tool in tools if tool.name not in selected_names}
        self.mark_loaded(())
        specs = [tool.spec for tool in tools if tool.name in selected_names]
        if self.deferred_tools:
            description = (
                f"{self.loader_tool.description} Available: "
                f"{_format_tool_index(list(self.deferred_tools), max_tokens // 4)}."
            )
            specs += [
                ToolSpec(LOAD_TOOLS_NAME, description, self.loader_tool.schema),
                *(self.deferred_tools[name].spec for name in self.loaded_names),
            ]
        return tuple(specs)

    def mark_loaded(self, names: Iterable[str]) -> None:
        """Add `names` to `loaded_names`, and evict the oldest entries that exceed the count or token limit."""
        loaded_names = [name for name in dict.fromkeys([*self.loaded_names, *names]) if name in self.deferred_tools]
        loaded_names = loaded_names[-MAX_LOADED_TOOLS:]
        while (
            len(loaded_names) > 1
            and sum(estimate_spec_tokens(self.deferred_tools[name].spec) for name in loaded_names)
            > self._max_loaded_tokens
        ):
            del loaded_names[0]
        self.loaded_names = tuple(loaded_names)

    @cached_property
    def loader_tool(self) -> Tool:
        def load_tools(context: Context, query: str) -> Plan:
            """Load more tools, by their names or by words for what they do."""

            async def run(context: Context) -> ToolOutput:
                matches = self._search_tools(query)
                # The best match is loaded last, so that it is evicted last.
                self.mark_loaded(reversed(matches[:MAX_SEARCH_MATCHES]))
                loaded_matches = ", ".join(name for name in matches if name in self.loaded_names)
                other_matches = ", ".join([name for name in matches if name not in self.loaded_names][:40])
                return ToolOutput(
                    f"Ready to call: {loaded_matches}."
                    + (f" Also matching: {other_matches}." if other_matches else ""),
                    loaded_matches,
                )

            return Plan("Load tools", DetailsPreview((("query", query),)), run)

        return planned(load_tools, reads=True, is_private=False)

    def _search_tools(self, query: str) -> list[str]:
        """Return the deferred tools that `query` names or, if it names none, keyword matches with the best first."""
        if exact_matches := [word for word in re.findall(r"[\w-]+", query) if word in self.deferred_tools]:
            return list(dict.fromkeys(exact_matches))
        words = {word.removesuffix("s") for word in re.findall(r"[^\W_]{3,}", query.lower())}
        scores = {
            name: sum(
                (3 if word in name.lower() else 0) + (1 if word in tool.description.lower() else 0) for word in words
            )
            for name, tool in self.deferred_tools.items()
        }
        if not (matches := sorted(filter(scores.get, scores), key=lambda name: -scores[name])):
            raise ToolError(
                f"No tool matches that. Available: "
                f"{_format_tool_index(list(self.deferred_tools), self._max_loaded_tokens)}."
            )
        return matches


def _select_prompt_tools(tools: Sequence[Tool], max_tokens: int, max_regular_tokens: int) -> set[str]:
    """Select regular tools within `max_regular_tokens`, then the smallest MCP servers within `max_tokens`.

    Sayso's own on-demand tools are always deferred, whereas the user added each server in order to use it.
    """
    tools = [tool for tool in tools if not tool.load_on_demand or "__" in tool.name]
    tokens_by_name = {tool.name: estimate_spec_tokens(tool.spec) for tool in tools}
    regular_groups = [[tool.name] for tool in tools if not tool.load_on_demand]
    on_demand_groups = sorted(
        _group_by_server(tool.name for tool in tools if tool.load_on_demand).values(),
        key=lambda group: sum(tokens_by_name[name] for name in group),
    )
    selected_names: set[str] = set()
    used_tokens = 0
    for groups, limit in ((regular_groups, max_regular_tokens), (on_demand_groups, max_tokens)):
        for group in groups:
            group_tokens = sum(tokens_by_name[name] for name in group)
            if used_tokens + group_tokens <= limit and len(selected_names) + len(group) <= MAX_PROMPT_TOOLS:
                used_tokens += group_tokens
                selected_names.update(group)
    return selected_names


def _group_by_server(names: Iterable[str]) -> dict[str, list[str]]:
    """Group `names` by their MCP server prefix. A tool without a prefix forms its own group."""
    groups = defaultdict(list)
    for name in names:
        groups[name.partition("__")[0]].append(name)
    return groups


def _format_tool_index(names: list[str], max_tokens: int) -> str:
    """List `names`, collapsing the largest groups to "server__*" until the text fits `max_tokens`."""
    groups = _group_by_server(names)
    lines = {group: ", ".join(members) for group, members in groups.items()}
    for group in sorted(groups, key=lambda group: -len(groups[group])):
        if len(groups[group]) > 1 and estimate_text_tokens(", ".join(lines.values())) > max_tokens:
            lines[group] = f"{group}__* ({len(groups[group])} tools)"
    return ", ".join(lines.values())

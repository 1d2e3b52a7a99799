"""The dry run on an automation's card. It stages the script's changes and discards them, and it calls no model."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from desktop.agent.approval.policy import Effect, TaintState, get_effects_needing_approval
from desktop.agent.approval.previews import ChangeListPreview, escape_single_line
from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.messages import generate_id
from desktop.agent.tool import Context, DeniedError, Plan, ToolError, ToolOutput
from desktop.common.formatting import format_count
from desktop.common.threads import call_async, run_in_thread
from desktop.store.grants import ChatGrants
from desktop.tools.schedules.store import ScheduleDefinition
from desktop.tools.schedules.triggers.checks import list_recent_items
from desktop.tools.scripts.runner import Script, ScriptRun
from desktop.tools.toolbox import Kit

RECENT_ITEM_COUNT = 5
TIMEOUT_SECONDS = 20
MAX_LISTED_CHANGES = 12
MAX_LINE_CHARACTERS = 400
_MODEL_TOOL_NAME = "extract_fields"


async def describe_dry_run(kit: Kit, context: Context, definition: ScheduleDefinition) -> str:
    """Return what `definition` would do to its most recent items. The text is for the user, never for the model."""
    lines: list[str] = []
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            items = await run_in_thread(list_recent_items, kit, definition, RECENT_ITEM_COUNT)
            if definition.has_trigger and not items:
                return "Nothing matches yet, so there was nothing to try."
            if items:
                names = "" if definition.on_mail else f": {', '.join(items)}"
                noun = "recent mail" if definition.on_mail else "recent file"
                lines.append(f"Tried on {format_count(len(items), noun)}{names}.")
            if not definition.script:
                lines = [lines[0].replace("Tried on", "It matches", 1), "A prompt is not tried in advance."]
            elif _MODEL_TOOL_NAME in definition.script:
                lines = [f"The script was not tried, because its {_MODEL_TOOL_NAME} calls a model."]
            else:
                lines += await _stage_script(kit, context, definition, items)
    except TimeoutError:
        lines.append(f"It did not finish within {TIMEOUT_SECONDS} seconds.")
    except (ToolError, OSError) as error:
        lines += ["It failed:", *(f"> {line}" for line in format_exception(error).splitlines()[-MAX_LISTED_CHANGES:])]
    return "\n".join(escape_single_line(line[:MAX_LINE_CHARACTERS]) for line in lines)


async def _stage_script(kit: Kit, context: Context, definition: ScheduleDefinition, items: Sequence[str]) -> list[str]:
    """Run the script with the grants that a real run has, and return one line for each staged change."""
    grants = [*ChatGrants(kit.grants, "", kit.paths.get_read_grants).list_grants(), *definition.grants]
    staged_plans: list[Plan] = []

    def is_allowed(effect: Effect) -> bool:
        return not get_effects_needing_approval([effect], grants, TaintState(has_private_data=True))

    async def run_allowed_read(plan: Plan) -> ToolOutput:
        if isinstance(plan.preview, ChangeListPreview) or any(effect.kind.changes_state for effect in plan.effects):
            staged_plans.append(plan)
            raise DeniedError("A dry run changes nothing.")
        if not all(map(is_allowed, plan.effects)):
            raise ToolError(f"A real run would wait for your approval here: {plan.title}.")
        output: ToolOutput = await call_async(plan.run, script_context)
        return output

    script_context = replace(
        context,
        call_id=generate_id(),
        pending_plans=(),
        stopped=threading.Event(),
        request_approval=run_allowed_read,
        is_allowed=is_allowed,
        tools={name: tool for name, tool in context.tools.items() if name != _MODEL_TOOL_NAME},
    )
    with suppress(DeniedError):
        await ScriptRun(kit, script_context, Script(definition.script, items=items)).run()
    if not staged_plans:
        return ["It would change nothing."]
    plan = staged_plans[-1]
    rows = plan.preview.rows if isinstance(plan.preview, ChangeListPreview) else ()
    condition = "without asking" if all(map(is_allowed, plan.effects)) else "after you approve a card"
    lines = [f"It would do this {condition}: {plan.title}."]
    for row in rows[:MAX_LISTED_CHANGES]:
        destination = f" → {row.destination}" if row.destination else ""
        lines.append(f"• {row.text}{destination}{f' ({row.detail})' if row.detail else ''}")
    if len(rows) > MAX_LISTED_CHANGES:
        lines.append(f"• and {len(rows) - MAX_LISTED_CHANGES:,} more")
    return lines

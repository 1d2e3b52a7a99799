"""The approval rule for the trash: a write grant covers a few files in a turn, and never a directory."""

from collections.abc import Sequence
from dataclasses import dataclass

from desktop.agent.approval.policy import WRITE, Effect
from desktop.agent.tool import Context
from desktop.tools.changes.journal import Journal
from desktop.tools.changes.steps import Step, Trash, deserialize_steps
from desktop.tools.changes.trash import is_trash_move
from desktop.tools.disk import filesystem

MAX_UNASKED_FILES = 10


@dataclass(frozen=True)
class TrashEffect(Effect):
    """The effect of all Trash steps in one plan. `target` is the first trashed path."""

    file_count: int = 0


def get_trash_effects(journal: Journal, context: Context, steps: Sequence[Step]) -> tuple[Effect, ...]:
    """Return the effect of the Trash steps. Files are counted per turn, so splitting a call cannot avoid approval."""
    trash_steps = [step for step in steps if isinstance(step, Trash)]
    if not trash_steps:
        return ()
    earlier_effects = (effect for plan in context.pending_plans for effect in plan.effects)
    pending_count = sum(effect.file_count for effect in earlier_effects if isinstance(effect, TrashEffect))
    always_ask = (
        any(step.identity[1] == filesystem.DIRECTORY_SIZE_SENTINEL for step in trash_steps)
        or len(trash_steps) + pending_count + _count_trashed_in_turn(journal, context) > MAX_UNASKED_FILES
    )
    return (TrashEffect(WRITE, trash_steps[0].source, always_ask=always_ask, file_count=len(trash_steps)),)


def _count_trashed_in_turn(journal: Journal, context: Context) -> int:
    turn_id = context.history.turn_id
    trashed_count = 0
    for action in journal.list_actions(context.history.chat_id):
        if action.turn_id == turn_id and action.kind == "files":
            _, moves = deserialize_steps(journal.get_steps(action.id))
            trashed_count += sum(map(is_trash_move, moves))
    return trashed_count

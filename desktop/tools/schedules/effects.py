"""The kind of effect of creating or changing a schedule. The target is its name."""

from desktop.agent.approval.policy import EffectKind

SCHEDULE = EffectKind("schedule", changes_state=True, is_undoable=True)

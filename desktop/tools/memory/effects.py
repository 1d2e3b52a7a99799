"""The kind of effect of remembering a note."""

from desktop.agent.approval.policy import EffectKind

NOTE = EffectKind("note", changes_state=True, is_undoable=True, is_grantable=True)

"""The kind of effect that the calendar tools have. A change that notifies anybody also has mail's `SEND` effect."""

from desktop.agent.approval.policy import EffectKind

CALENDAR = EffectKind("calendar", changes_state=True, is_undoable=True, is_grantable=True)  # the target is the account

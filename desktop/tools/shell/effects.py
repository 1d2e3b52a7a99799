"""The kind of effect of a command that has network access or no sandbox."""

from desktop.agent.approval.policy import EffectKind

COMMAND = EffectKind("command", changes_state=True, leaves_machine=True)

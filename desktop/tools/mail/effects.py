"""The kinds of effect that the mail tools have. The target is the name of the account."""

from desktop.agent.approval.policy import EffectKind

MAILBOX = EffectKind("mailbox", changes_state=True, is_undoable=True, is_grantable=True)  # file, flag or trash mail
DRAFT = EffectKind("draft", changes_state=True, is_undoable=True, is_grantable=True)
SEND = EffectKind("send", changes_state=True, leaves_machine=True)

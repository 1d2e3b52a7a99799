"""The effect kind of an MCP tool call. Its target is the tool's name and the digest of its definition."""

from desktop.agent.approval.policy import EffectKind

MCP_TOOL = EffectKind("tool", changes_state=True, is_grantable=True, grant_scopes=("chat", "always"))

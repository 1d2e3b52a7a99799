"""Widgets for tool calls and approvals. They render previews and depend on no specific tool."""

"""MCP server configuration: identity, import from other applications, and secrets."""

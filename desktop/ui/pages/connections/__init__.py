"""The page that manages MCP servers."""

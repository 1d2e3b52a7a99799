"""The MCP client: tools, prompts and resources of the configured servers."""

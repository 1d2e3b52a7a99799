"""The stdio and HTTP transports for MCP."""

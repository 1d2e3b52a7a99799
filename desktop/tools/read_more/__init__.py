"""The `read_more` tool, which returns the remainder of a truncated result."""

"""The `extract_fields` tool, which asks a model for the same fields from each of many items."""

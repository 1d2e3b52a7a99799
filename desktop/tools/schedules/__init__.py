"""The `schedule` tool and its store."""

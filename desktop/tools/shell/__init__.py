"""The `run_shell` tool."""

"""The `think` and `run_python` tools."""

"""The `remember` and `recall` tools, and their note store."""

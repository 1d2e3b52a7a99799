"""Markdown rendering, and the base class of row widgets."""

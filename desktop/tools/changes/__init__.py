"""Journaled file changes: steps, their executor, the trash and undo."""

lazy from desktop.tools.changes.steps import Put

__all__ = ["Put"]

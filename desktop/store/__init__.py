"""Persistent storage in SQLite: chats, grants and UI state."""

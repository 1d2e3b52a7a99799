"""Sayso in a terminal: the same engine, rules and chats as the window, with no Qt."""

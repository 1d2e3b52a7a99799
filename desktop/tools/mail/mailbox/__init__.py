"""Searching, reading and organizing the messages in a mailbox."""

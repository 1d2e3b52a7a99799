"""Composing messages, saving drafts and sending."""

"""Widgets that render previews and attachments."""

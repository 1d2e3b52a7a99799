"""The chat pane: composer, transcript and cards."""

"""The scrolling transcript view, which creates widgets only for visible rows."""

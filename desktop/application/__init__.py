"""The use cases that the window and the terminal call. This package does not import Qt."""

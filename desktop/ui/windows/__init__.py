"""The top-level windows and the application's lifecycle."""

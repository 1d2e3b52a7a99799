"""The pages that the main window shows in place of a chat."""

"""The sandbox that runs a command on an overlay and reports its file changes."""

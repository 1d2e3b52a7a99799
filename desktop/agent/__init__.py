"""The agent loop. It does not import the UI, the store, the settings or any concrete tool: callers pass those in."""

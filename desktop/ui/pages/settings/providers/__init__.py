"""The settings page for model providers."""

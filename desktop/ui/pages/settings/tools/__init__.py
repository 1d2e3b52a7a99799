"""The settings pages of the tools."""

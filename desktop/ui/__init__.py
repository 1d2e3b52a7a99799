"""The window. It draws events and previews, and its transcript knows no concrete tool."""

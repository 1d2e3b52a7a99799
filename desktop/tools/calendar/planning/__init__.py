"""The plans and results of the calendar tools."""

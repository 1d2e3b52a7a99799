"""Generic widgets, the theme and Qt utilities."""

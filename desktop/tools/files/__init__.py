"""Tools that read, search and write files."""

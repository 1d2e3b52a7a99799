"""Tools that operate on many files with one approval request."""

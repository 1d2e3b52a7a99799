"""The tools that generate files from markdown or from other files."""

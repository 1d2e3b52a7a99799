"""Parsing MIME messages, whether they come from an .eml file or from a mail server."""

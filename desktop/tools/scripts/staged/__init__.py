"""The changes that a script has staged: their rows, their one card, and their storage across a restart."""

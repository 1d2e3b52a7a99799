"""The Office Open XML package format, shared by Word, Excel and PowerPoint files."""

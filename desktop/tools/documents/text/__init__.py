"""HTML, RTF and OpenDocument text."""

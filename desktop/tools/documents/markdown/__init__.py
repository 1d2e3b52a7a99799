"""The document model from which PDF files and slides are generated."""

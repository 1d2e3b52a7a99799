"""The transcript's data model, which has no widgets."""

"""Use cases for one chat: listing, branches, drafts, model selection, undo and export."""

"""Context management: building requests, counting tokens, compaction and tool selection."""

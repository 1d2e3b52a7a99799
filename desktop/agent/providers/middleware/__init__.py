"""Providers that wrap another provider to add fallback, compaction or retries."""

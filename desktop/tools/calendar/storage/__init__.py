"""The configured accounts, the local cache of their contents, and journaled writes."""

"""The HTTP clients: WebDAV requests, discovery, and ICS feeds."""

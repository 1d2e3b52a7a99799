"""Format detection, pagination and markup shared by all readers and writers."""

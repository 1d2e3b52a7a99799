"""One module per wire format. Each imports its SDK, which is slow, so import only the one in use."""

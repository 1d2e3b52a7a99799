"""Finding the protected paths that the sandbox must mask."""

"""What a script can reach outside the sandbox: the tool functions and the file system."""

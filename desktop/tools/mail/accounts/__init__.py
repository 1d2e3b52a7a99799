"""Mail accounts: server discovery, authentication and connections."""

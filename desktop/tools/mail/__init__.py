"""Mail tools for IMAP and SMTP accounts."""

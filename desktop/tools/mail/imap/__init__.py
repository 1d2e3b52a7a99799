"""The IMAP client and protocol syntax."""

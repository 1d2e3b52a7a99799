"""The local search index over files and mail, and the search of earlier chats."""

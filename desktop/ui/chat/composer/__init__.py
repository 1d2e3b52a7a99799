"""The message composer, with its menus and context meter."""

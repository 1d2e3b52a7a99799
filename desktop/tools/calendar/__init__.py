"""Calendars and address books: CalDAV, CardDAV, ICS feeds and invitations."""

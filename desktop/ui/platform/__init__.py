"""Desktop integration: the event loop, tray icon, notifications and single-instance guard."""

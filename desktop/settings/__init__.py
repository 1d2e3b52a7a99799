"""The schema of settings.toml, reading and updating that file, and secret storage."""

"""SQLite, the coordinator's one source of truth."""

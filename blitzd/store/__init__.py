"""The event log and its indexes, in SQLite."""

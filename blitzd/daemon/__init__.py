"""The blitzd process: its start, its supervisor, its wiring and its idling."""

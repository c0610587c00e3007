"""The blitzd process: start-up, its supervisor, the wiring of its parts, and cleanup when idle."""

"""The /commands, for every client that has a place to type them. The daemon does their work."""

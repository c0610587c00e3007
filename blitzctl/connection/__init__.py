"""Reaching the daemon: starting it, calling it, and reconnecting."""

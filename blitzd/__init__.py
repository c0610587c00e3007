"""The Blitz daemon."""

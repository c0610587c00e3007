"""Records and events as text, and as JSON."""

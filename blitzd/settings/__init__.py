"""Settings in their layers, and stored keys."""

"""Small repository tasks with hidden checks, to measure a model through Blitz."""

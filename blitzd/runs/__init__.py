"""The life of a run: admission, queueing, waits for a person, and its end."""

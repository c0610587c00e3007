"""The loop that works a run, and the model's context."""

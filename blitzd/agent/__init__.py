"""The agent loop, and the model's context."""

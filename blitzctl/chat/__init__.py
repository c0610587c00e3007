"""The chat: following a session in a terminal that can answer."""

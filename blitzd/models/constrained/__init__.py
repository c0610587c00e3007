"""Holding a weak model's replies to a JSON Schema, in place of native tool calls."""

"""Blitz beside Claude Code, Codex and pi, on a model that answers at once."""

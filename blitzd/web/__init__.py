"""Reaching the web, within the rules."""

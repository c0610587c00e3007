"""Fetching, searching and browsing the web, within the permission rules."""

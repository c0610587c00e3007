"""Keeping the values of secrets from models, while programs still read them."""

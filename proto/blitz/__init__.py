"""The contract between Blitz's daemon and its clients: the API, its words, errors and paths."""

__version__ = "0.4.0"

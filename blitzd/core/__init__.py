"""The words that the daemon's parts share."""

"""The types, protocols and small utilities that the daemon's parts share."""

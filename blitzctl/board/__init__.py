"""The board: `blitz agents --watch`."""

"""Following a session in a terminal that can answer."""

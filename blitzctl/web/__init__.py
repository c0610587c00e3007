"""`blitz ui`: a local page, and the server that stands between it and the daemon."""

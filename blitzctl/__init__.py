"""The Blitz command line, and the client that it is built on."""

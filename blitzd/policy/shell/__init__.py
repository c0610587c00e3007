"""What a command line would run, worked out from its text alone."""

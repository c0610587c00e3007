"""What an agent can do, one family a file."""

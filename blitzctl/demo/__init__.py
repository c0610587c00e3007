"""The repository and the script that the demo uses."""

"""The OS sandbox of commands: bubblewrap on Linux, Seatbelt on macOS."""

"""The machine: workspaces, files and processes."""

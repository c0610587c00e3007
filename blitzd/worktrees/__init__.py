"""The git work behind worktrees. Nothing here knows of runs or of the store."""

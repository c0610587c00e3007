"""A project's installed packages: finding them, reusing them in a worktree, and installing the rest."""

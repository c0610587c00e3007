"""Running the hooks of users, projects and plugins, as Claude Code does."""

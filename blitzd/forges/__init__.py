"""GitHub and GitLab, reached through the user's own gh and glab, which hold the token."""

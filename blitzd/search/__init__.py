"""Full-text search of a workspace, through an indexer process."""

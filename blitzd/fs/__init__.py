"""Files, paths and globs."""

"""The loaded sessions, and the folds over their logs."""

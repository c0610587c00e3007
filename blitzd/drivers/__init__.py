"""The kinds of work that a run can be, one driver for each."""

"""The gate, which decides what a tool call may do."""

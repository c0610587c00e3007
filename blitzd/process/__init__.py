"""Child processes: running them, reading their output, limiting and ending them."""

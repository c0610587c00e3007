"""Agent files: parsing, trusting and changing them."""

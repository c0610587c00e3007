"""Reading and writing documents. Each heavy library is imported inside the function that needs it."""

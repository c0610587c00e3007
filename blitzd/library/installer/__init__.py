"""Installing plugins: fetching, reading, copying and keeping them."""

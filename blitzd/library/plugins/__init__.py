"""Installing plugins: fetching, checking, copying and recording them."""

"""Models by name: endpoints, keys, prices and the routes that reach them."""

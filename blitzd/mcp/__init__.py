"""MCP servers: where they are defined, and the connections to them."""

"""What the daemon and its clients agree on about MCP."""

MCP_SERVERS_VARIABLE = "BLITZ_MCP_SERVERS"
"""In a caller's environment: more servers, in the form of .mcp.json. The whole of it is kept as a secret."""

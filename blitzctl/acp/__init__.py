"""The bridge to editors: the Agent Client Protocol on one side, and the daemon's API on the other."""

"""The route through litellm, which runs in a child process: it is slow to load, and large."""

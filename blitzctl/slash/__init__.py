"""The /commands, shared by the chat and editors. The daemon does their work."""

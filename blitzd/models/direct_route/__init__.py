"""The route that speaks OpenAI chat completions and Anthropic Messages itself, in the daemon."""

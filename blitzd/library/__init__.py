"""The files that people write for agents: agents, skills, tools, plugins, workers and instructions."""

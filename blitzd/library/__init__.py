"""What people write for agents: agent files and instructions."""

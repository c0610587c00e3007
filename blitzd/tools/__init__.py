"""What an agent can do. A file is named for its tool, or for a family whose members its first line lists.

`base` defines a tool, and `registry` lists the tools and says which an agent holds. `editing` has no tool.
"""

"""The landing queue: a branch moves only to a tree that has passed the checks of all that it takes in."""

"""The teacher, and the tuning of the network on it."""

"""File -> table -> split -> model inputs."""

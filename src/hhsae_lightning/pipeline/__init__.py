"""The whole fitted model: the one place where stages are put together, and the ways to use the result."""

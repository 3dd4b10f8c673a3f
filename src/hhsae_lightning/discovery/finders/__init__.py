"""A file for each way to cluster cases."""

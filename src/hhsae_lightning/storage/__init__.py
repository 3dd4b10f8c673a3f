"""The model folder, the run folder, and their migrations."""

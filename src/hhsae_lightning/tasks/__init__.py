"""What the command line does. The only code that knows Hydra or W&B."""

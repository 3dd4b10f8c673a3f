"""SIMULATED files in the layouts of data sets that may not be shared. They prove loaders, not science."""

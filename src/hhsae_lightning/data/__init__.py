"""From typed columns to a split, features and batches."""

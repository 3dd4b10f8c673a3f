"""Plain classifiers, metrics and intervals."""

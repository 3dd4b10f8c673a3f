"""scikit-learn faces of the same stages that the command line runs."""

"""One DataModule per kind of data set."""

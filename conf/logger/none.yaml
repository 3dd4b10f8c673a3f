# No logger. The run folder still has the curves, in tables/training.csv.
kind: none

# Lightning's CSVLogger, which writes csv/version_N/metrics.csv in the run folder.
kind: csv

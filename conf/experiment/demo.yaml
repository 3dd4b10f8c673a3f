# @package _global_
# SIMULATED: are the kinds of fraud that were put into a table of payments found again?
defaults:
  - override /data: payments
subtypes: {truth: true_kind, clusters: 4, map: false}

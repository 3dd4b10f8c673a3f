# @package _global_
# Figure 2: do the motifs split diabetic patients by a complication that the model never saw?
defaults:
  - override /data: mimic
  - override /model: paper
stages: [discovery, report]
data: {val_share: 0.1, test_share: 0.5}
subtypes: {cohort: dx_250 == 1, truth: dx_250_digit}

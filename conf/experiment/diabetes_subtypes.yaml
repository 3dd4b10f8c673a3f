# @package _global_
# Figure 2 on open data: the model sees codes cut to three characters, and the fourth digit is the truth.
defaults:
  - override /data: diabetes
stages: [probes, discovery, risk, report]
subtypes: {cohort: dx_250 == 1, truth: dx_250_digit}

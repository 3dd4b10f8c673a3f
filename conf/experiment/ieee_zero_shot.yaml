# @package _global_
# Table 1, fraud: do the tiers learned on one product hold on another?
defaults:
  - override /data: ieee
  - override /model: paper
paper: ieee
stages: [probes, discovery, risk, report]
probes: {kinds: [linear, forest], fit_on: [train, test_cv]}

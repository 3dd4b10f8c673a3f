# @package _global_
# Do the tiers and modules of hospital A hold in hospital B? Needs data.root; no credentials.
defaults:
  - override /data: sepsis
data: {source: A, target: B}
stages: [probes, discovery, risk, report]
probes: {kinds: [linear, forest], fit_on: [train, test_cv]}

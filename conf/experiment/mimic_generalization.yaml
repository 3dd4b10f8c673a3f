# @package _global_
# Tables 1, 2 and 4, clinical: what does each tier know about unseen patients?
defaults:
  - override /data: mimic
  - override /model: paper
paper: mimic
data: {val_share: 0.1, test_share: 0.5}
stages: [probes, discovery, risk, report]
probes: {kinds: [linear, forest], fit_on: [train, test_cv]}

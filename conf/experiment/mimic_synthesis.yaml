# @package _global_
# Table 3: do synthetic cases help a classifier? Add synthesis=benchmark for CTGAN, TVAE and TabDiff.
defaults:
  - override /data: mimic
  - override /model: paper
  - override /synthesis: controls
paper: mimic
stages: [discovery, risk, synthesis, report]
data: {val_share: 0.1, test_share: 0.5}

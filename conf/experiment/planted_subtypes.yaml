# @package _global_
# SIMULATED: are the planted subtypes found as modules?
defaults:
  - override /data: planted
stages: [probes, discovery, risk, report]
subtypes: {truth: subtype, clusters: "${data.subtypes}"}

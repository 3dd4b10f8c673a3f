# @package _global_
# SIMULATED: are the planted subtypes found as modules?
defaults:
  - override /data: planted
subtypes: {truth: subtype, clusters: "${data.subtypes}"}

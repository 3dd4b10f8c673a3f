# @package _global_
# The motifs' decoder keeps its random start.
ablation: no_coherence
model: {direction: 0.0, magnitude: 0.0}

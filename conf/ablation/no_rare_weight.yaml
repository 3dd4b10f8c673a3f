# @package _global_
# Training sees no label, but for the choice of rows that fix the context.
ablation: no_rare_weight
model: {rare_weight: 1.0, bridge_weight: 1.0}

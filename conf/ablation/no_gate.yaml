# @package _global_
# Plain top-k units in both tiers.
ablation: no_gate
model: {gated: false, gate_l1: 0.0}

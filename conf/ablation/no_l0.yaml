# @package _global_
# No context path: the atoms must also explain the background.
ablation: no_l0
model: {context: none}

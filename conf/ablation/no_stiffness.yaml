# @package _global_
# Matters only where the context is trained, as with model=paper.
ablation: no_stiffness
model: {stiffness: 0.0}

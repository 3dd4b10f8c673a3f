# @package _global_
# Does a linear context free the atoms of a language model's activations? Needs data.path, a file of text.
# Sweep model.context_rank=0,16,64 or the ablations: the context and the atoms always have 80 numbers between them.
defaults:
  - override /data: activations
data: {model: distilbert/distilgpt2, layer: 3, tokens: 80000}
model: {n_atoms: 1024, context_rank: 16, active: 80}

# @package _global_
# One plain top-k autoencoder with as many atoms.
ablation: flat
model: {context: none, n_motifs: 0, gated: false, gate_l1: 0.0}

# @package _global_
ablation: no_motifs
model: {n_motifs: 0}

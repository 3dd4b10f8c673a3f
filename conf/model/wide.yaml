# The fraud case study names atom 11595 and neuron 1671, so it used such sizes.
defaults: [paper, _self_]
n_atoms: 16384
n_motifs: 2048

# Section 4.2. The paper gives no loss coefficient, so those are ours.
defaults:
  - /discovery/cofiring@_global_.discovery
  - _self_
context_rank: 32
n_atoms: 2048
k_atoms: 12
n_motifs: 128
k_motifs: 4
context: trained
nonnegative_motifs: false
one_hot: false
missing_flags: false
bridge_weight: 1.0
weighted_l1: false
atom_l1: 0.1
gate: 1.0
gate_l1: 0.0
lr: 3e-4
lr_hold: 0.0
lr_end: 0.1
weight_decay: 1e-5
epochs: 150
epoch_steps: null

# The default recipe. A size that is null is chosen from the training rows.

# From here on, `make conf` copies the defaults of ModelSettings.
context_rank: null
n_atoms: null
k_atoms: null
active: null  # context_rank + k_atoms, to compare ranks at equal cost
n_motifs: null  # 0: no motif tier
k_motifs: null
context: principal  # principal (of the negatives, fixed), trained, or none
gated: true  # False turns the gated top-k into the plain one
top_down: 0.0  # share of the denoised atoms in the reconstruction
nonnegative_motifs: true  # in their decoder, since atoms are never negative
one_hot: true  # else categories are label-encoded
missing_flags: true
rare_weight: null  # of a positive row, in the atoms' terms
bridge_weight: null  # of a positive row, in the motifs' terms
weighted_l1: true  # those two weights also reach the L1 terms
stiffness: 0.01
direction: 1.0
magnitude: 0.1
atom_l1: null  # 0.1; for vectors alone, 0
motif_l1: 0.01
gate: null  # the auxiliary term that the gates learn from: 1; for vectors alone, 0.3
gate_l1: null  # shuts the gates of atoms that only fit noise: 0.3; for vectors alone, 0
revival: 0.0  # AuxK, for atoms that did not fire in the last `dead_epochs`
dead_epochs: 2
lr: null  # 0.01; for vectors alone, 0.003
lr_hold: null  # the share of the epochs before the rate decays: 0; for vectors alone, 0.6
lr_end: null  # it decays exponentially to this share of `lr`: 0.1; for vectors alone, 0.05
weight_decay: 0.0
batch_size: 256
epochs: 20
epoch_steps: auto  # auto: up to 100, and 10 if it only starts the risk; None: all the rows
terms: {}  # extra loss terms, by name

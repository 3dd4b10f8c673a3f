# The highest units of a whole batch, k a row on average; outside training, a fixed threshold.
_target_: hhsae_lightning.model.activations.BatchTopK
momentum: 0.01  # of the threshold's running mean

# A learned threshold for each unit.
_target_: hhsae_lightning.model.activations.JumpReLU
start: 0.1  # where the thresholds begin
bandwidth: 0.2  # of the rectangle that stands in for the step's slope
weight: 1.0  # of the penalty that draws a row's active units towards k

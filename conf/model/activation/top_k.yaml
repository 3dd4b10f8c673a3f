# The k highest units of each row, with no gate.
_target_: hhsae_lightning.model.activations.TopK

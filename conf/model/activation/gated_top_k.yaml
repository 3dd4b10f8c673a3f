# The paper's: gates choose k units, and a rescaled copy of the encoder says how strongly each fires.
_target_: hhsae_lightning.model.activations.GatedTopK

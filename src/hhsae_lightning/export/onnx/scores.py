"""`RiskScore.logit`, and the network as far as its motifs."""

import numpy as np
from torch import Tensor

from hhsae_lightning.errors import UserError
from hhsae_lightning.export.onnx.graph import Value
from hhsae_lightning.model.activations import BatchTopK, GatedTopK, JumpReLU, TopK
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.tiers import Tier
from hhsae_lightning.risk.score import RiskScore


def logit(score: RiskScore, x: Value) -> Value:
    """-> (rows, 1)"""
    ramps, inputs = score.ramps, x
    if len(ramps.features):
        inputs = x.beside(((x.take(ramps.features) - ramps.start) * (1 / (ramps.end - ramps.start))).clip(0, 1))
    total = inputs @ score.context[:, None] + score.baseline
    if not len(score.head):
        return total
    drive = inputs @ score.encoder.T + score.bias
    active = drive.op("Relu")
    if score.k[0] < len(score.head):
        active *= drive.among_top(int(score.k[0]))
    return total + active @ score.head[:, None]


def array(weight: Tensor) -> np.ndarray:
    return weight.detach().numpy()


def fire(tier: Tier, drive: Value) -> Value:
    """Every unit's encoder output -> its activation. A subclass may do anything, so only the exact types are known."""
    gates, activation = drive + array(tier.gate_bias), tier.activation
    opened = gates.op("Relu")
    if type(activation) is TopK:
        return opened * gates.among_top(tier.k)
    if type(activation) is GatedTopK:
        size = (drive * array(tier.log_scale.exp()) + array(tier.magnitude_bias)).op("Relu")
        return size * (gates > 0.0).cast() * gates.among_top(tier.k)
    if type(activation) is JumpReLU:
        return opened * (gates > array(activation.log_threshold.exp())).cast()
    if type(activation) is BatchTopK:
        return opened * (opened >= array(activation.threshold)).cast()
    raise UserError(
        f"This model's kinds go by the activation of their motifs, and its {type(activation).__name__} is Python code, "
        "which ONNX cannot hold. Train with discovery.membership=direction, or export the rules to .sql."
    )


def motifs(network: Network, x: Value) -> Value:
    """-> (rows, n_motifs)"""
    residual = x
    if network.shape.context_rank:
        residual = x - x @ array(network.context_encoder).T @ array(network.context_decoder)
    atoms = fire(network.atoms, residual @ array(network.atoms.encoder).T)
    return fire(network.motifs, atoms @ array(network.motifs.encoder))

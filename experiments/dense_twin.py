"""The HH-SAE's loss written the plain way, with dense codes. The tests and the benchmark compare against it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from hhsae_lightning.model.loss import EPS, TERMS
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.tiers import Tier


def dense_tier(tier: Tier, drive: Tensor, stable: bool) -> tuple[Tensor, Tensor]:
    """Activations and gates, both (batch, n_units). `stable` gives ties to the lower index, more slowly."""
    gates = drive + tier.gate_bias
    order = gates.argsort(dim=1, descending=True, stable=True) if stable else gates.topk(tier.k).indices
    kept = torch.zeros_like(gates).scatter_(1, order[:, : tier.k], 1.0) * (gates > 0)
    size = F.relu(tier.log_scale.exp() * drive + tier.magnitude_bias) if tier.gated else gates
    return size * kept, gates * kept


def dense_terms(network: Network, x: Tensor, top_down: float = 0.0, stable: bool = False) -> Tensor:
    """The per-row terms of `x` (batch, n_features) -> (batch, len(TERMS))."""
    background = x @ network.context_encoder.T @ network.context_decoder
    residual = x - background.detach()
    atoms, atom_gates = dense_tier(network.atoms, residual @ network.atoms.encoder.T, stable)
    target = atoms.detach()
    motifs, motif_gates = dense_tier(network.motifs, target @ network.motifs.encoder, stable)
    denoised = motifs @ network.motifs.decoder
    mixed = torch.lerp(atoms, denoised, top_down) if top_down else atoms
    norm, target_norm = ((z.square().sum(1) + EPS).sqrt() for z in (denoised, target))
    terms = {
        "fidelity": (x - background - mixed @ network.atoms.decoder).square().sum(1),
        "stiffness": background.square().sum(1),
        "direction": 1 - (denoised * target).sum(1) / (norm * target_norm),
        "magnitude": (norm - target_norm).square(),
        "atom_l1": atoms.sum(1),
        "motif_l1": motifs.sum(1),
        "atom_gate": (residual - atom_gates @ network.atoms.decoder.detach()).square().sum(1),
        "motif_gate": (target - motif_gates @ network.motifs.decoder.detach()).square().sum(1),
        "gate_l1": atom_gates.sum(1),
        "revival": x.new_zeros(len(x)),
    }
    return torch.stack([terms[name] for name in TERMS], dim=1)

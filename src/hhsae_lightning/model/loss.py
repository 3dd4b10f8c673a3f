"""The four-part loss: fidelity, stiffness, coherence and sparsity, plus auxiliary terms.

Every step yields the same per-row, unweighted `TERMS`. `coefficients` is the one place that weights them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from hhsae_lightning.model.network import Network, Output
from hhsae_lightning.model.settings import ModelSettings
from hhsae_lightning.model.sparse import SparseCode, combine, is_small, take, to_dense

TERMS = (
    "fidelity",
    "stiffness",
    "direction",
    "magnitude",
    "atom_l1",
    "motif_l1",
    "atom_gate",
    "motif_gate",
    "gate_l1",
    "revival",
)
PARTS = {
    "fidelity": ("fidelity",),
    "stiffness": ("stiffness",),
    "coherence": ("direction", "magnitude"),
    "sparsity": ("atom_l1", "motif_l1"),
    "aux_gate": ("atom_gate", "motif_gate", "gate_l1"),
    "aux_revival": ("revival",),
}
EPS = 1e-6  # under the roots of the norms, so that a row with no active unit has a gradient


class Outcome(NamedTuple):
    """What a step computes for a batch: each row's unweighted terms, and its codes."""

    terms: Tensor  # (batch, len(TERMS))
    atoms: SparseCode
    motifs: SparseCode


def concatenate(outcomes: Sequence[Outcome]) -> Outcome:
    """Several batches as one."""
    terms, *tiers = zip(*outcomes, strict=True)
    return Outcome(torch.cat(terms), *(SparseCode(*map(torch.cat, zip(*codes, strict=True))) for codes in tiers))


def coefficients(settings: ModelSettings, rare: float, bridge: float, gated: bool = True) -> Tensor:
    """The weight of each term in a background row and in a positive one -> (2, len(TERMS))."""
    settings = settings.filled()
    gate = settings.gate if gated else 0.0
    own = {"fidelity": 1.0, "atom_gate": gate, "motif_gate": gate}
    weights = torch.tensor([own[term] if term in own else getattr(settings, term) for term in TERMS])
    boost = dict.fromkeys(("fidelity", "atom_gate", "revival"), rare)
    boost |= dict.fromkeys(("direction", "magnitude", "motif_gate"), bridge)
    if settings.weighted_l1:
        boost |= {"atom_l1": rare, "gate_l1": rare, "motif_l1": bridge}
    return torch.stack([weights, weights * torch.tensor([boost.get(term, 1.0) for term in TERMS])])


def total(terms: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """The loss of `terms` (batch, len(TERMS)) with labels `y` (batch,) and `coefficients`."""
    return (terms * weights.index_select(0, y)).sum() / len(y)


def squared(rows: Tensor) -> Tensor:
    """Each row's squared length -> (batch,)."""
    return rows.square().sum(1)


def evaluate(network: Network, x: Tensor, top_down: float = 0.0, dead: Tensor | None = None) -> Outcome:
    """The terms of rows `x` (batch, n_features), and their codes."""
    out = network.rebuild(x, top_down)
    return Outcome(row_terms(network, x, out, dead), out.atoms.code, out.motifs.code)


def row_terms(network: Network, x: Tensor, out: Output, dead: Tensor | None = None) -> Tensor:
    """Each row's unweighted terms -> (batch, len(TERMS)). `dead` (n_atoms,) marks the atoms to revive."""
    terms = dict.fromkeys(TERMS, x.new_zeros(len(x)))
    error = x - out.reconstruction
    by_gates = combine(SparseCode(out.atoms.gates, out.atoms.indices), network.atoms.decoder.detach())
    terms |= {
        "fidelity": squared(error),
        "stiffness": squared(out.background),
        "atom_l1": out.atoms.values.sum(1),
        "gate_l1": out.atoms.gates.sum(1),
        "atom_gate": squared(out.residual - by_gates),
    }
    if network.shape.n_motifs:
        terms |= bridge_terms(network, out)
    if dead is not None:
        terms["revival"] = revival_term(network, out.residual, error.detach(), dead)
    return torch.stack(list(terms.values()), dim=1)


def inner_products(table: Tensor, indices: Tensor) -> Tensor:
    """The inner products among the rows `indices` (batch, k) of `table` (n, width) -> (batch, k, k)."""
    if len(table) <= 2 * len(indices):  # one small product is cheaper than gathering long rows
        return take((table @ table.T).flatten(), indices.unsqueeze(2) * len(table) + indices.unsqueeze(1))
    rows = take(table, indices)
    return rows @ rows.mT


def bridge_terms(network: Network, out: Output) -> dict[str, Tensor]:
    """How well the motifs explain the detached atoms, from inner products of the k active motifs alone."""
    atoms, (values, indices), gates = out.atoms.code, out.motifs.code, out.motifs.gates
    target, decoder, shape = atoms.values.detach(), network.motifs.decoder, network.shape
    if indices.shape[1] == shape.n_motifs or is_small(decoder):  # with a slot for every motif, rows share products
        values, gates = (to_dense(SparseCode(part, indices), shape.n_motifs) for part in (values, gates))
        gram, overlap = decoder @ decoder.T, combine(SparseCode(target, atoms.indices), decoder.T)
    else:
        gram = inner_products(decoder, indices)
        cells = indices.unsqueeze(2) * shape.n_atoms + atoms.indices.unsqueeze(1)
        overlap = (take(decoder.flatten(), cells) * target.unsqueeze(1)).sum(2)  # (batch, k_motifs)

    def energy(weights: Tensor, gram: Tensor) -> Tensor:
        if gram.dim() == 2:
            return (weights @ gram * weights).sum(1)
        return (weights.unsqueeze(2) * gram * weights.unsqueeze(1)).sum((1, 2))

    target_energy = squared(target)
    denoised_norm, target_norm = (energy(values, gram) + EPS).sqrt(), (target_energy + EPS).sqrt()
    return {
        "direction": 1 - (values * overlap).sum(1) / (denoised_norm * target_norm),
        "magnitude": (denoised_norm - target_norm).square(),
        "motif_l1": values.sum(1),
        "motif_gate": energy(gates, gram.detach()) - 2 * (gates * overlap.detach()).sum(1) + target_energy,
    }


def revival_term(network: Network, residual: Tensor, error: Tensor, dead: Tensor) -> Tensor:
    """AuxK: the dead atoms with the highest gates must rebuild what the live ones missed -> (batch,)."""
    tier = network.atoms
    indices = tier.scores(residual).masked_fill(~dead, -torch.inf).topk(tier.k, sorted=False).indices
    # Softplus, because a dead atom's gate is usually below zero, where relu has no slope.
    values = F.softplus(tier.drive(residual, indices) + take(tier.gate_bias, indices)) * take(dead, indices)
    return squared(error - combine(SparseCode(values, indices), tier.decoder)) * dead.any()

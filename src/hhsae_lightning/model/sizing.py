"""Choose what `model=auto` leaves open, from the training rows."""

import math

import torch
from torch import Tensor

from hhsae_lightning.model.network import Network, Shape
from hhsae_lightning.model.settings import ModelSettings

PRINCIPAL_ROWS = 50_000
CLIFF = 1.6  # an eigenvalue this many times the next marks the end of a background


def principal_axes(x: Tensor) -> tuple[Tensor, Tensor]:
    """Variances (n_features,), falling, and axes (n_features, n_features) of rows `x`."""
    rows = x[:: math.ceil(len(x) / PRINCIPAL_ROWS)].double()
    rows = rows - rows.mean(0)
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    return variances.flip(0).clamp(min=0), axes.flip(1).T.float()


def background_rank(variances: Tensor) -> int:
    """The last cliff among the large eigenvalues. With none, a rank so low that it hides little."""
    head = variances[: len(variances) // 3 + 1]
    cliffs = (head[:-1] > CLIFF * head[1:]) & (head[:-1] > variances.mean() / 2)
    floor = 2 if len(variances) >= 8 else 1
    return max(int(cliffs.nonzero().max()) + 1 if cliffs.any() else 0, floor)


def class_weights(settings: ModelSettings, y: Tensor) -> tuple[float, float]:
    """The weight of a positive row for the atoms, and for the motifs.

    Atoms that weigh few positives heavily learn them by heart. Motifs are there to describe the positives.
    """
    positives = max(int(y.sum()), 1)
    balance = max((len(y) - positives) / positives, 1.0)
    return settings.rare_weight or min(balance, 5.0), settings.bridge_weight or 4 * balance


def build_network(settings: ModelSettings, x: Tensor, y: Tensor, seed: int) -> Network:
    """An untrained network for training rows `x` (rows, n_features) with labels `y` (rows,)."""
    width = x.shape[1]
    negatives = (y == 0).nonzero()[:, 0]
    variances, axes = principal_axes(x[negatives[:: math.ceil(len(negatives) / PRINCIPAL_ROWS)]])
    rank = settings.context_rank or background_rank(variances)
    rank = {"none": 0, "principal": min(rank, width - 1), "trained": rank}[settings.context]

    n_atoms = settings.n_atoms or max(min(3 * width, max(192, width), 1024, len(x) // 4), 16, settings.k_atoms or 0)
    k_atoms = settings.k_atoms or min(max(width // 6, 2), 16, n_atoms)
    n_motifs = settings.n_motifs
    if n_motifs is None:
        n_motifs = max(min(n_atoms // 2, 40), settings.k_motifs or 0, 4)
    k_motifs = min(settings.k_motifs or 2, n_motifs)

    network = Network(Shape(width, rank, n_atoms, k_atoms, n_motifs, k_motifs, settings.gated), seed)
    if settings.context != "trained":
        network.fix_context(axes[:rank])
    return network

"""Choose what `model=auto` leaves open, from the training rows."""

import math
import sys
from typing import NamedTuple

import torch
from torch import Tensor

from hhsae_lightning.errors import UserError
from hhsae_lightning.model.network import Network, Shape, build_network
from hhsae_lightning.model.settings import FOR_VECTORS, ModelSettings

PRINCIPAL_ROWS = 50_000
SHARP_DROP = 1.6  # an eigenvalue this many times the next marks the end of a background
CLUSTERED = 0.2  # the most variance within clusters; k-means leaves 0.36 or more of a normal background


def principal_axes(x: Tensor) -> tuple[Tensor, Tensor]:
    """Variances (n_features,), falling, and axes (n_features, n_features) of rows `x`."""
    rows = x[:: math.ceil(len(x) / PRINCIPAL_ROWS)].double()
    rows = rows - rows.mean(0)
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    return variances.flip(0).clamp(min=0), axes.flip(1).T.float()


def background_rank(variances: Tensor, unlabelled: Tensor | None = None) -> int:
    """The rank at the last sharp drop among the large eigenvalues. With none, a rank so low that it hides little.

    `unlabelled` (rows, n_features) are rows on the principal axes. If they lie there in clusters, those are what a run
    with no label is to find, and are no background.
    """
    head = variances[: len(variances) // 3 + 1]
    drops = (head[:-1] > SHARP_DROP * head[1:]) & (head[:-1] > variances.mean() / 2)
    rank = int(drops.nonzero().max()) + 1 if drops.any() else 0
    if unlabelled is not None and 0 < rank < len(unlabelled) // 10:
        from sklearn.cluster import KMeans  # not above, since a labelled training needs only torch and Lightning

        rows = (unlabelled[:, :rank] / variances[:rank].sqrt()).numpy()
        if KMeans(rank + 1, n_init=3, random_state=0).fit(rows).inertia_ < CLUSTERED * rows.size:
            return 0
    return max(rank, 2 if len(variances) >= 8 else 1)


def class_weights(settings: ModelSettings, y: Tensor) -> tuple[float, float]:
    """The weight of a positive row for the atoms, and for the motifs.

    Atoms that weigh few positives heavily learn them by heart. Motifs are there to describe the positives.
    """
    positives = max(int(y.sum()), 1)
    balance = max((len(y) - positives) / positives, 1.0)
    return settings.rare_weight or min(balance, 5.0), settings.bridge_weight or 4 * balance


def choose_shape(settings: ModelSettings, width: int, rank: int = 1, n_rows: int = sys.maxsize) -> Shape:
    """The sizes for `n_rows` training rows of `width` features, whose background has that `rank`."""
    rank = rank if settings.context_rank is None else settings.context_rank
    rank = {"none": 0, "principal": min(rank, width - 1), "trained": rank}[settings.context]
    n_atoms = settings.n_atoms or max(min(3 * width, max(192, width), 1024, n_rows // 4), 16, settings.k_atoms or 0)
    k_atoms = min(max(settings.active - rank, 1) if settings.active else min(max(width // 6, 2), 16), n_atoms)
    k_atoms = settings.k_atoms or k_atoms
    n_motifs = settings.n_motifs
    if n_motifs is None:
        n_motifs = max(min(n_atoms // 2, 40), settings.k_motifs or 0, 4)
    k_motifs = min(settings.k_motifs or 2, n_motifs)
    return Shape(width, rank, n_atoms, k_atoms, n_motifs, k_motifs, settings.gated, settings.activation)


def for_vectors(settings: ModelSettings, n_rows: int) -> ModelSettings:
    """Where unlabelled vectors are the whole input, the rows limit the dictionary, and not their width."""
    n_atoms = settings.n_atoms or max(min(n_rows // 24, 2048), 16, settings.k_atoms or settings.active or 0)
    sizes = {"n_atoms": n_atoms, "n_motifs": max(min(n_atoms // 5, 96), settings.k_motifs or 4)}
    sizes |= {} if settings.active else {"k_atoms": min(max(n_atoms // 64, 8), n_atoms // 2 + 1)}
    return settings.filled(FOR_VECTORS | sizes)


class Sizing(NamedTuple):
    """What a new network takes from its training rows."""

    shape: Shape
    axes: Tensor  # (context_rank, n_features): the principal axes of the negatives
    class_weights: tuple[float, float]


def from_rows(settings: ModelSettings, x: Tensor, y: Tensor) -> Sizing:
    """The sizes, context and class weights for training rows `x` (rows, n_features) with labels `y` (rows,)."""
    negatives = (y == 0).nonzero()[:, 0]
    if not len(negatives):
        raise UserError("No training row has the label 0. The rare event is 1, and every other row must be 0.")
    variances, axes = principal_axes(x[negatives[:: math.ceil(len(negatives) / PRINCIPAL_ROWS)]].cpu())
    unlabelled = None if y.any() else x[:: math.ceil(len(x) / 2000)].cpu().float() @ axes.T
    shape = choose_shape(settings, x.shape[1], background_rank(variances, unlabelled), len(x))
    return Sizing(shape, axes[: shape.context_rank].contiguous(), class_weights(settings, y))


def new_network(settings: ModelSettings, shape: Shape, seed: int, axes: Tensor | None = None) -> Network:
    """An untrained network. A context that is not trained lies on `axes`, once those are known."""
    network = build_network(shape, settings.network, seed, allow_import=True)
    if settings.context != "trained":
        network.fix_context(network.context_encoder.detach() if axes is None else axes)
    return network

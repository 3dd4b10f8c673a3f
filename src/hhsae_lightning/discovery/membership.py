"""Which group a row falls in. A kind is one group, or several after a merge."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hhsae_lightning.fitted import Fitted

NONE = -1


def tally(member: np.ndarray, count: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Rows, or summed `weights`, per group (count,). `member` is (rows,), with NONE for no group."""
    return np.bincount(member + 1, weights, count + 1)[1:]


@dataclass(frozen=True)
class Direction:
    """A group of motifs that fire together."""

    motifs: list[int]
    # A row's strength is `x @ template + offset`; with no template, the summed activation of the motifs.
    template: list[float] | None = None
    offset: float = 0.0
    threshold: float = 0.0


def strengths(x: np.ndarray, motifs: sparse.csr_matrix, directions: list[Direction]) -> np.ndarray:
    """(rows, n_directions), from features (rows, n_features) and their motifs (rows, n_motifs)."""
    if directions[0].template is None:
        return np.hstack([np.asarray(motifs[:, direction.motifs].sum(1)) for direction in directions])
    return x @ np.array([d.template for d in directions], np.float32).T + [d.offset for d in directions]


def winners(strength: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    best = strength.argmax(1)
    return np.where(strength.max(1) > thresholds[best], best, NONE)


def strongest_direction(x: np.ndarray, motifs: sparse.csr_matrix, directions: list[Direction]) -> np.ndarray:
    """Each row's strongest direction if that passes its threshold, else NONE -> (rows,)."""
    if not directions:
        return np.full(len(x), NONE)
    return winners(strengths(x, motifs, directions), np.array([direction.threshold for direction in directions]))


@dataclass(frozen=True)
class ByDirection:
    """The paper's membership, and that of every model of format 1."""

    directions: list[Direction]

    def groups(self, fitted: Fitted, x: np.ndarray) -> np.ndarray:
        return strongest_direction(x, fitted.encode(x).motifs, self.directions)

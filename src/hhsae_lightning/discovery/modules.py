"""Modules, the kinds of the rare event, and which rows belong to each."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse

from hhsae_lightning.discovery.profiles import composition
from hhsae_lightning.fitted import Fitted

NONE = -1


@dataclass(frozen=True)
class Module:
    motifs: list[int]
    # A row's strength is `x @ template + offset`; with no template, the summed activation of the motifs.
    template: list[float] | None = None
    offset: float = 0.0
    threshold: float = 0.0
    name: str = ""
    marks: list[int] = field(default_factory=list)  # the features that set its rows apart, most of all first
    share: float = 0.0  # of the cohort's training rows
    beta: list[float] = field(default_factory=list)  # each motif's mean activation over the cohort (Eq. 4)
    push: list[float] = field(default_factory=list)  # (n_features,): its cohort rows' mean, less the background's


def strengths(x: np.ndarray, motifs: sparse.csr_matrix, modules: list[Module]) -> np.ndarray:
    """(rows, n_modules), from features (rows, n_features) and their motifs (rows, n_motifs)."""
    if modules[0].template is None:
        return np.hstack([np.asarray(motifs[:, module.motifs].sum(1)) for module in modules])
    return x @ np.array([module.template for module in modules], np.float32).T + [m.offset for m in modules]


def winners(strength: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    best = strength.argmax(1)
    return np.where(strength.max(1) > thresholds[best], best, NONE)


def assign(x: np.ndarray, motifs: sparse.csr_matrix, modules: list[Module]) -> np.ndarray:
    """Each row's strongest module if that passes its threshold, else NONE -> (rows,)."""
    if not modules:
        return np.full(len(x), NONE)
    return winners(strengths(x, motifs, modules), np.array([module.threshold for module in modules]))


def tally(member: np.ndarray, n_modules: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Rows, or summed `weights`, per module (n_modules,)."""
    return np.bincount(member + 1, weights, n_modules + 1)[1:]


def summarize(fitted: Fitted, modules: list[Module]) -> pd.DataFrame:
    """The paper's Table 4. The largest module is the principal one; one under half its size is marginal."""
    rows = []
    for number, module in enumerate(modules):
        role = "marginal" if module.share < modules[0].share / 2 else "secondary" if number else "principal"
        facts = (len(module.motifs), *composition(fitted, module.motifs), np.mean(module.beta), module.share)
        rows.append((number, module.name, role, *facts, " ".join(map(str, module.motifs))))
    columns = ["module", "name", "role", "size", "atom_count", "entropy", "intensity", "share", "motifs"]
    return pd.DataFrame(rows, columns=columns)

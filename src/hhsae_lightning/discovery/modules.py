"""Modules: communities of motifs that fire together over a cohort. Fitted on training rows alone."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from hhsae_lightning.discovery.communities import communities
from hhsae_lightning.discovery.profiles import describe
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.fitted import Codes, Fitted

FEWEST_ROWS = 3  # of the cohort, in a module
ENRICHED_RATIO = 1.25
ENRICHED_Z = 2.0
NONE = -1


@dataclass(frozen=True)
class Module:
    motifs: list[int]
    threshold: float = 0.0  # of the summed activation
    name: str = ""
    share: float = 0.0  # of the cohort's training rows
    beta: list[float] | None = None  # each motif's mean activation over the cohort (Eq. 4)
    push: list[float] | None = None  # (n_features,): how its cohort rows differ from the background


def strengths(motifs: sparse.csr_matrix, modules: list[Module]) -> np.ndarray:
    """Summed activations (rows, n_modules)."""
    members = np.zeros((motifs.shape[1], len(modules)), np.float32)
    for number, module in enumerate(modules):
        members[module.motifs, number] = 1
    return motifs @ members


def assign(motifs: sparse.csr_matrix, modules: list[Module]) -> np.ndarray:
    """Each row's strongest module if that passes its threshold, else NONE -> (rows,)."""
    if not modules:
        return np.full(motifs.shape[0], NONE)
    summed = strengths(motifs, modules)
    best = summed.argmax(1)
    return np.where(summed.max(1) > np.array([module.threshold for module in modules])[best], best, NONE)


def column_means(matrix: sparse.csr_matrix) -> np.ndarray:
    return np.asarray(matrix.sum(0)).ravel() / max(matrix.shape[0], 1)


def affinity(motifs: sparse.csr_matrix) -> np.ndarray:
    """How much motifs fire together over these rows: the cosine of their activations -> (motifs, motifs)."""
    together = (motifs.T @ motifs).toarray().astype(float)
    norms = np.sqrt(together.diagonal()).clip(1e-12)
    np.fill_diagonal(together, 0)
    return together / np.outer(norms, norms)


def candidates(motifs: sparse.csr_matrix, cohort: np.ndarray, enriched_only: bool) -> np.ndarray:
    """The motifs that fire in the cohort and, if asked, do so more strongly than outside it."""
    inside = motifs[cohort]
    keep = inside.getnnz(0) >= FEWEST_ROWS
    if enriched_only and not cohort.all():
        mean, outside = column_means(inside), column_means(motifs[~cohort])
        error = np.sqrt((column_means(motifs.power(2)) - column_means(motifs) ** 2).clip(1e-12) / max(cohort.sum(), 1))
        keep &= (mean > ENRICHED_RATIO * outside) & (mean - outside > ENRICHED_Z * error)
    return np.flatnonzero(keep)


def set_thresholds(motifs: sparse.csr_matrix, cohort: np.ndarray, modules: list[Module], lift: float) -> list[Module]:
    """Go down each module's rows while they pay their way at `lift` times the base rate. Drop empty modules."""
    # With a common cohort the full lift is out of reach, so ask for the same ratio of odds.
    rate = min(lift * cohort.mean(), (1 + cohort.mean()) / 2) if not cohort.all() else 0.0
    while modules:
        summed, fitted, held = strengths(motifs, modules), [], []
        best, top = summed.argmax(1), summed.max(1)
        for number, module in enumerate(modules):
            rows = np.flatnonzero((best == number) & (top > 0))
            rows = rows[np.argsort(-top[rows], kind="stable")]
            taken = int(np.argmax(np.cumsum(np.r_[0, cohort[rows] - rate])))
            # Halfway to the next row, so that rounding cannot move a row across it.
            edge = np.r_[np.inf, top[rows], 0][taken : taken + 2].mean()
            fitted.append(replace(module, threshold=float(edge)))
            held.append(cohort[rows[:taken]].sum())
        if min(held) >= max(FEWEST_ROWS, 0.01 * cohort.sum()):
            return fitted
        modules = [module for number, module in enumerate(modules) if number != np.argmin(held)]
    return []


def pushes(fitted: Fitted, codes: Codes, cohort: np.ndarray, modules: list[Module]) -> np.ndarray:
    """The decoded atoms of each module's cohort rows, less the background's -> (n_modules, n_features)."""
    member = np.where(cohort, assign(codes.motifs, modules), NONE)
    means = np.stack([column_means(codes.atoms[member == number]) for number in range(len(modules))])
    return (means - column_means(codes.atoms[~cohort])) @ fitted.atom_directions


def merge_closest(directions: np.ndarray, modules: list[Module], above: float) -> list[Module] | None:
    """One kind of row is often split between motifs that take turns, and so never fire together."""
    unit = directions / np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-12)
    cosines = np.triu(unit @ unit.T, 1)
    if cosines.max() <= above:
        return None
    pair = np.unravel_index(cosines.argmax(), cosines.shape)
    joined = Module(sorted(motif for number in pair for motif in modules[number].motifs))
    return [joined, *(module for number, module in enumerate(modules) if number not in pair)]


def find_modules(
    fitted: Fitted, x: np.ndarray, codes: Codes, cohort: np.ndarray, settings: DiscoverySettings, seed: int
) -> list[Module]:
    """`x` (rows, n_features) and `codes` are training rows, and `cohort` (rows,) marks some. Largest first."""
    chosen = candidates(codes.motifs, cohort, settings.enriched_only)
    labels = communities(affinity(codes.motifs[cohort][:, chosen]), settings, seed)
    proposed: list[Module] | None = [Module(chosen[labels == label].tolist()) for label in np.unique(labels)]
    modules: list[Module] = []
    while proposed and (modules := set_thresholds(codes.motifs, cohort, proposed, settings.min_lift)):
        proposed = merge_closest(pushes(fitted, codes, cohort, modules), modules, settings.merge_above)

    member, beta, finished = assign(codes.motifs, modules), column_means(codes.motifs[cohort]), []
    for number, module in enumerate(modules):
        rows = member == number
        push = x[rows & cohort].mean(0, dtype=float) - (x.mean(0, where=~cohort[:, None], dtype=float) if not cohort.all() else 0)
        name = describe(fitted.preprocessor, x[rows].mean(0, dtype=float))
        share = float(rows[cohort].mean())
        finished.append(replace(module, name=name, share=share, beta=beta[module.motifs].tolist(), push=push.tolist()))
    return sorted(finished, key=lambda module: -module.share)

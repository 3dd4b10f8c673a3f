"""The paper's modules. Motifs that fire together propose them, training rows shape them, others may refute them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.splits import FOLDS, folds_of
from hhsae_lightning.discovery.communities import communities
from hhsae_lightning.discovery.membership import (
    NONE,
    ByDirection,
    Direction,
    strengths,
    strongest_direction,
    tally,
    winners,
)
from hhsae_lightning.discovery.method import Clustering, Resample, cohort_rows, column_means, lifted_rate
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.model.autoencoder import Autoencoder, unit

MIN_LIFT = 2.0  # the default of `discovery.min_lift`
FEWEST_ROWS = 3  # of the cohort, in a module
ENRICHED_RATIO, ENRICHED_Z = 1.25, 2.0
REFINEMENTS = 2
SHARED = 0.6  # a small module is dropped if this share of its cases fits another one too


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
    if enriched_only:
        mean, outside = column_means(inside), column_means(motifs[~cohort])
        variance = (column_means(motifs.power(2)) - column_means(motifs) ** 2).clip(0)
        keep &= (mean > ENRICHED_RATIO * outside) & (mean - outside > ENRICHED_Z * np.sqrt(variance / inside.shape[0]))
    return np.flatnonzero(keep)


def choose_thresholds(strength: np.ndarray, cohort: np.ndarray, lift: float) -> np.ndarray:
    """Go down each module's rows while they are `lift` times as likely to be in the cohort -> (n_modules,).

    A module that stays at twice that lift as a whole goes further, to take in its weaker cases.
    """
    best, top, base, thresholds = strength.argmax(1), strength.max(1), cohort.mean(), []
    for number in range(strength.shape[1]):
        rows = np.flatnonzero((best == number) & (top > 0))
        rows = rows[np.argsort(-top[rows], kind="stable")]
        edges = np.r_[np.inf, top[rows], 0]
        hits, taken = np.cumsum(np.r_[0, cohort[rows]]), np.arange(len(rows) + 1)
        can_stop = edges[:-1] > edges[1:]  # not between equal rows
        sure = np.where(can_stop, hits - lifted_rate(base, lift) * taken, -1).argmax()
        deep = np.where(
            can_stop & (hits >= lifted_rate(base, 2 * lift) * taken), hits - 0.3 * base * taken, -1
        ).argmax()
        # Halfway to the next row, so that rounding cannot move a row across it.
        thresholds.append(edges[max(sure, deep) :][:2].mean())
    return np.array(thresholds)


def evidence_of_lift(val: Rows, motifs: sparse.csr_matrix, modules: list[Direction], lift: float) -> np.ndarray:
    """The log-likelihood ratio of a real lift over none, on validation rows -> (n_modules,)."""
    if not 0 < val.cases.sum() < len(val.cases) or lift <= 1:
        return np.zeros(len(modules))
    member, base = strongest_direction(val.x, motifs, modules), val.cases.mean()
    rows = tally(member, len(modules))
    hits = tally(member, len(modules), val.cases)
    rate = lifted_rate(base, 1.5 * lift)
    return hits * np.log(rate / base) + (rows - hits) * np.log((1 - rate) / (1 - base))


@dataclass
class ModuleBuilder:
    """Turns sets of motifs into modules, on the training rows."""

    autoencoder: Autoencoder
    train: Rows
    motifs: sparse.csr_matrix  # (rows, n_motifs), of `train`
    settings: DiscoverySettings

    @property
    def lift(self) -> float:
        return MIN_LIFT if self.settings.min_lift is None else self.settings.min_lift

    @cached_property
    def background(self) -> np.ndarray:
        return self.train.x.mean(0, where=~self.train.cases[:, None], dtype=float)

    @cached_property
    def cases(self) -> np.ndarray:
        """The cohort's residuals (cases, n_features), measured from the background's."""
        return self.autoencoder.residual(self.train.x[self.train.cases] - self.background)

    @cached_property
    def beta(self) -> np.ndarray:
        return column_means(self.motifs[self.train.cases])

    def aimed(self, motif_sets: list[list[int]], directions: np.ndarray) -> list[Direction]:
        """Modules that measure a row's residual along unit `directions` (n_modules, n_features)."""
        templates = self.autoencoder.through_residual(directions)
        return [
            Direction(g, t.tolist(), -float(self.background @ t)) for g, t in zip(motif_sets, templates, strict=True)
        ]

    def shape(self, motif_sets: list[list[int]]) -> tuple[list[Direction], np.ndarray, np.ndarray]:
        """Modules for sets of motifs, their directions, and the strengths (cases, n_modules) of the cohort's rows."""
        x, cohort, motifs, network, lift = self.train.x, self.train.cases, self.motifs, self.autoencoder, self.lift
        directions = unit(
            np.stack([self.beta[g] @ network.motif_atoms[g] for g in motif_sets]) @ network.atom_directions
        )
        by_direction = self.settings.membership == "direction"
        modules = self.aimed(motif_sets, directions) if by_direction else [Direction(group) for group in motif_sets]
        strength = strengths(x, motifs, modules)
        for _ in range(REFINEMENTS if by_direction else 0):
            inside = winners(strength[cohort], choose_thresholds(strength, cohort, lift))[:, None] == range(
                len(motif_sets)
            )
            sums = inside.T @ self.cases
            directions = unit(sums)
            modules = self.aimed(motif_sets, directions)
            strength = strengths(x, motifs, modules)
            # Measure each case against the others' mean. Any few rows look like a mean that they are part of.
            overlap, own = self.cases @ sums.T, np.square(self.cases).sum(1, keepdims=True)
            others = np.square(sums).sum(1) - inside * (2 * overlap - own)
            strength[cohort] = (overlap - inside * own) / np.sqrt(others.clip(1e-3))
        thresholds = choose_thresholds(strength, cohort, lift)
        modules = [replace(module, threshold=t) for module, t in zip(modules, thresholds.tolist(), strict=True)]
        return modules, directions, strength[cohort]

    def settle(self, motif_sets: list[list[int]], val: Rows, val_motifs: sparse.csr_matrix) -> list[Direction]:
        """Join or drop one module at a time, until all are distinct, large enough, and not refuted."""
        fewest = max(FEWEST_ROWS, self.settings.min_share * self.train.cases.sum())
        while motif_sets:
            modules, directions, strength = self.shape(motif_sets)
            thresholds = np.array([module.threshold for module in modules])
            member = winners(strength, thresholds)
            held, shared = (tally(member, len(motif_sets), w) for w in (None, (strength > thresholds).sum(1) > 1))
            # A small module whose cases mostly fit another one too is a corner of it, marked by chance.
            corners = np.flatnonzero((shared > SHARED * held) & (2 * held < held.max()))
            cosines = np.triu(directions @ directions.T, 1)
            if cosines.max() > self.settings.merge_above + 1e-6:
                first, second = np.unravel_index(cosines.argmax(), cosines.shape)
                motif_sets[first] = sorted(motif_sets[first] + motif_sets.pop(second))
            elif held.min() < fewest:
                motif_sets = [g for number, g in enumerate(motif_sets) if held[number] and number != held.argmin()]
            elif len(corners):
                motif_sets.pop(corners[held[corners].argmin()])
            elif (evidence := evidence_of_lift(val, val_motifs, modules, self.lift)).min() < -1:
                motif_sets.pop(evidence.argmin())
            else:
                return modules
        return []


def adopt_motifs(
    motifs: sparse.csr_matrix, cohort: np.ndarray, member: np.ndarray, modules: list[Direction]
) -> list[Direction]:
    """A motif in no module joins the one whose rows hold most of its activation over the cohort."""
    total = motifs[cohort].sum(0)
    taken = {motif for module in modules for motif in module.motifs}
    adopted = []
    for number, module in enumerate(modules):
        own = np.flatnonzero(motifs[cohort & (member == number)].sum(0) > total / 2)
        adopted.append(replace(module, motifs=sorted({*module.motifs, *(set(own.tolist()) - taken)})))
    return adopted


def find_modules(
    autoencoder: Autoencoder,
    train: Rows,
    motifs: sparse.csr_matrix,
    val: Rows,
    val_motifs: sparse.csr_matrix,
    settings: DiscoverySettings,
    seed: int,
) -> list[Direction]:
    """Validation rows may only refute a module."""
    if train.cases.sum() < FEWEST_ROWS or train.cases.all():
        return []
    chosen = candidates(motifs, train.cases, settings.enriched_only)
    labels = communities(affinity(motifs[train.cases][:, chosen]), settings, seed)
    proposed = [chosen[labels == label].tolist() for label in np.unique(labels)]
    modules = ModuleBuilder(autoencoder, train, motifs, settings).settle(proposed, val, val_motifs)
    if settings.membership == "direction":
        return adopt_motifs(motifs, train.cases, strongest_direction(train.x, motifs, modules), modules)
    return modules


def find_by_cofiring(autoencoder: Autoencoder, data: Dataset, settings: DiscoverySettings, seed: int) -> Clustering:
    """The motifs have seen every training label, so these kinds cannot be cross-fitted."""
    # With no test rows the modules are confirmed on the validation rows, so they may not see those.
    searched = np.r_[data.train.rows, data.val.rows] if len(data.test) else data.train.rows
    part = Part(data.table, np.sort(searched), data.preprocessor).sample(settings.max_rows, seed)
    rows, is_val = cohort_rows(part, settings.cohort), np.isin(part.rows, data.val.rows)
    motifs, folds = autoencoder.motif_codes(rows.x), folds_of(rows.y, rows.groups, seed)

    def found_in(seen: np.ndarray) -> list[Direction]:
        train = seen & ~is_val
        return find_modules(
            autoencoder, rows.select(train), motifs[train], rows.select(is_val), motifs[is_val], settings, seed
        )

    modules = found_in(np.ones(len(rows), bool))
    resamples = [
        Resample(folds != fold, strongest_direction(rows.x, motifs, found_in(folds != fold)), np.full(len(rows), NONE))
        for fold in range(FOLDS)
    ]
    return Clustering(
        autoencoder, ByDirection(modules, numbers=list(range(len(modules)))), part, rows, resamples, can_cross_fit=False
    )

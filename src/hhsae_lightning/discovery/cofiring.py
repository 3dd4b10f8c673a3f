"""The paper's modules. Motifs that fire together propose them, training rows shape them, others may refute them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hhsae_lightning.discovery.communities import communities
from hhsae_lightning.discovery.description import column_means
from hhsae_lightning.discovery.gating import raised
from hhsae_lightning.discovery.membership import ByDirection, Direction, strengths, strongest_direction, tally, winners
from hhsae_lightning.discovery.pool import unit
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.fitted import Fitted

FEWEST_ROWS = 3  # of the cohort, in a module
ENRICHED_RATIO, ENRICHED_Z = 1.25, 2.0
REFINEMENTS = 2
SHARED = 0.6


class Coded(NamedTuple):
    x: np.ndarray  # (rows, n_features)
    motifs: sparse.csr_matrix  # (rows, n_motifs)
    cohort: np.ndarray  # (rows,), bool

    def select(self, rows: np.ndarray) -> "Coded":
        return Coded(self.x[rows], self.motifs[rows], self.cohort[rows])


def affinity(motifs: sparse.csr_matrix) -> np.ndarray:
    """How much motifs fire together over these rows: the cosine of their activations -> (motifs, motifs)."""
    together = (motifs.T @ motifs).toarray().astype(float)
    norms = np.sqrt(together.diagonal()).clip(1e-12)
    np.fill_diagonal(together, 0)
    return together / np.outer(norms, norms)


def candidates(rows: Coded, enriched_only: bool) -> np.ndarray:
    """The motifs that fire in the cohort and, if asked, do so more strongly than outside it."""
    inside = rows.motifs[rows.cohort]
    keep = inside.getnnz(0) >= FEWEST_ROWS
    if enriched_only:
        mean, outside = column_means(inside), column_means(rows.motifs[~rows.cohort])
        variance = (column_means(rows.motifs.power(2)) - column_means(rows.motifs) ** 2).clip(0)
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
        sure = np.where(can_stop, hits - raised(base, lift) * taken, -1).argmax()
        deep = np.where(can_stop & (hits >= raised(base, 2 * lift) * taken), hits - 0.3 * base * taken, -1).argmax()
        # Halfway to the next row, so that rounding cannot move a row across it.
        thresholds.append(edges[max(sure, deep) :][:2].mean())
    return np.array(thresholds)


def evidence_of_lift(val: Coded, modules: list[Direction], lift: float) -> np.ndarray:
    """The log-likelihood ratio of a real lift over none, on validation rows -> (n_modules,)."""
    if not 0 < val.cohort.sum() < len(val.cohort) or lift <= 1:
        return np.zeros(len(modules))
    member, base = strongest_direction(val.x, val.motifs, modules), val.cohort.mean()
    rows = tally(member, len(modules))
    hits = tally(member, len(modules), val.cohort)
    rate = raised(base, 1.5 * lift)
    return hits * np.log(rate / base) + (rows - hits) * np.log((1 - rate) / (1 - base))


@dataclass
class Miner:
    fitted: Fitted
    train: Coded
    settings: DiscoverySettings

    @cached_property
    def background(self) -> np.ndarray:
        return self.train.x.mean(0, where=~self.train.cohort[:, None], dtype=float)

    @cached_property
    def cases(self) -> np.ndarray:
        """The cohort's residuals (cases, n_features), measured from the background's."""
        return self.fitted.residual(self.train.x[self.train.cohort] - self.background)

    @cached_property
    def beta(self) -> np.ndarray:
        return column_means(self.train.motifs[self.train.cohort])

    def aimed(self, groups: list[list[int]], directions: np.ndarray) -> list[Direction]:
        """Modules that measure a row's residual along unit `directions` (n_modules, n_features)."""
        templates = self.fitted.through_residual(directions)
        return [Direction(g, t.tolist(), -float(self.background @ t)) for g, t in zip(groups, templates, strict=True)]

    def shape(self, groups: list[list[int]]) -> tuple[list[Direction], np.ndarray, np.ndarray]:
        """Modules for groups of motifs, their directions, and the strengths (cases, n_modules) of the cohort's rows."""
        (x, motifs, cohort), fitted, lift = self.train, self.fitted, self.settings.lift
        directions = unit(np.stack([self.beta[g] @ fitted.motif_atoms[g] for g in groups]) @ fitted.atom_directions)
        by_direction = self.settings.membership == "direction"
        modules = self.aimed(groups, directions) if by_direction else [Direction(group) for group in groups]
        strength = strengths(x, motifs, modules)
        for _ in range(REFINEMENTS if by_direction else 0):
            inside = winners(strength[cohort], choose_thresholds(strength, cohort, lift))[:, None] == range(len(groups))
            sums = inside.T @ self.cases
            directions = unit(sums)
            modules = self.aimed(groups, directions)
            strength = strengths(x, motifs, modules)
            # Measure each case against the others' mean. Any few rows look like a mean that they are part of.
            overlap, own = self.cases @ sums.T, np.square(self.cases).sum(1, keepdims=True)
            others = np.square(sums).sum(1) - inside * (2 * overlap - own)
            strength[cohort] = (overlap - inside * own) / np.sqrt(others.clip(1e-3))
        thresholds = choose_thresholds(strength, cohort, lift)
        modules = [replace(module, threshold=t) for module, t in zip(modules, thresholds.tolist(), strict=True)]
        return modules, directions, strength[cohort]

    def settle(self, groups: list[list[int]], val: Coded) -> list[Direction]:
        """Join or drop one module at a time, until all are distinct, large enough, and not refuted."""
        fewest = max(FEWEST_ROWS, self.settings.min_share * self.train.cohort.sum())
        while groups:
            modules, directions, strength = self.shape(groups)
            thresholds = np.array([module.threshold for module in modules])
            member = winners(strength, thresholds)
            held, shared = (tally(member, len(groups), w) for w in (None, (strength > thresholds).sum(1) > 1))
            # A small module whose cases mostly fit another one too is a corner of it, marked by chance.
            corners = np.flatnonzero((shared > SHARED * held) & (2 * held < held.max()))
            cosines = np.triu(directions @ directions.T, 1)
            if cosines.max() > self.settings.merge_above + 1e-6:
                first, second = np.unravel_index(cosines.argmax(), cosines.shape)
                groups[first] = sorted(groups[first] + groups.pop(second))
            elif held.min() < fewest:
                groups = [g for number, g in enumerate(groups) if held[number] and number != held.argmin()]
            elif len(corners):
                groups.pop(corners[held[corners].argmin()])
            elif (evidence := evidence_of_lift(val, modules, self.settings.lift)).min() < -1:
                groups.pop(evidence.argmin())
            else:
                return modules
        return []


def adopt_motifs(train: Coded, member: np.ndarray, modules: list[Direction]) -> list[Direction]:
    """A motif in no module joins the one whose rows hold most of its activation over the cohort."""
    total = train.motifs[train.cohort].sum(0)
    taken = {motif for module in modules for motif in module.motifs}
    adopted = []
    for number, module in enumerate(modules):
        own = np.flatnonzero(train.motifs[train.cohort & (member == number)].sum(0) > total / 2)
        adopted.append(replace(module, motifs=sorted({*module.motifs, *(set(own.tolist()) - taken)})))
    return adopted


def find_directions(
    fitted: Fitted, train: Coded, val: Coded, settings: DiscoverySettings, seed: int
) -> ByDirection | None:
    """None if the cohort is tiny, or is everyone."""
    if train.cohort.sum() < FEWEST_ROWS or train.cohort.all():
        return None
    chosen, miner = candidates(train, settings.enriched_only), Miner(fitted, train, settings)
    labels = communities(affinity(train.motifs[train.cohort][:, chosen]), settings, seed)
    modules = miner.settle([chosen[labels == label].tolist() for label in np.unique(labels)], val)
    if settings.membership == "direction":
        modules = adopt_motifs(train, strongest_direction(train.x, train.motifs, modules), modules)
    return ByDirection(modules)

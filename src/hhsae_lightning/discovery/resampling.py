"""Find the kinds again with a third of the rows left out: that gives their stability, and rows to try them on."""

from dataclasses import dataclass, replace

import numpy as np

from hhsae_lightning.conditions.rules import holds
from hhsae_lightning.discovery.confirmation import Trial, overlaps, stability
from hhsae_lightning.discovery.finding import Finding
from hhsae_lightning.discovery.membership import NONE, ByGate, Membership
from hhsae_lightning.discovery.pool import FOLDS
from hhsae_lightning.discovery.rules import all_hold
from hhsae_lightning.fitted import Fitted

COMPARED_CASES = 5000


@dataclass(frozen=True)
class Resample:
    seen: np.ndarray  # (pool rows,) bool
    membership: Membership | None


def resample(finding: Finding, rounds: int, seed: int) -> list[Resample]:
    """In each round, every row is left out once."""
    splits = [finding.pool.folds(seed + number) != fold for number in range(rounds) for fold in range(FOLDS)]
    return [Resample(seen, finding.find(seen)) for seen in splits]


def resampled_stability(fitted: Fitted, finding: Finding, resamples: list[Resample]) -> np.ndarray:
    """(n_kinds,), on the cases. NaN for a kind that is only an analyst's rule."""
    cases = np.flatnonzero(finding.pool.cases)
    cases = cases[:: len(cases) // COMPARED_CASES + 1]
    x, nothing = finding.pool.x[cases], np.full(len(cases), NONE)
    others = [nothing if again.membership is None else again.membership.groups(fitted, x) for again in resamples]
    found = stability(finding.member[cases], others, len(finding.kinds))
    return np.where([bool(kind.groups) for kind in finding.kinds], found, np.nan)


def cross_fitted(fitted: Fitted, finding: Finding, again: Resample) -> Trial:
    """Try the left-out rows: gated by their out-of-fold score, and sorted and ruled by what the other rows gave."""
    pool, kinds, search, held = finding.pool, finding.kinds, finding.search, ~again.seen
    member, by_rule = np.full(len(pool), NONE), np.zeros((held.sum(), len(kinds)), bool)
    if isinstance(again.membership, ByGate) and finding.gating is not None:
        passed, groups = finding.gating.honest > finding.gating.gate.cut, np.full(len(pool), NONE)
        groups[passed] = again.membership.sorter.groups(pool.x[passed])
        # A group stands for the kind that shares most of its cases, among those that it was found in.
        known = again.seen & pool.cases
        overlap = overlaps(groups[known], finding.member[known], groups.max() + 1)
        member = np.array([*(line.argmax() if line.any() else NONE for line in overlap), NONE])[groups]
    for rule, kind in kinds.overriding_rules:
        member[holds(rule, fitted.preprocessor, pool.cells)] = kinds.numbers.index(kind.number)
    for place, kind in enumerate(kinds):
        if not kind.groups:
            by_rule[:, place] = member[held] == place
        elif search is not None:
            conditions = replace(search, weights=search.weights * again.seen[search.rows]).rule(member == place)
            by_rule[:, place] = bool(conditions) and all_hold(conditions, pool.cells[held])
    return Trial(member[held], by_rule, pool.cases[held], pool.weights[held], pool.groups[held])

"""Do the kinds hold on rows that had no part in finding them? This only reports: nothing is chosen by it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from hhsae_lightning.discovery.membership import NONE, tally
from hhsae_lightning.evaluation.intervals import holm, share_interval

ALPHA = 0.01


@dataclass(frozen=True)
class Trial:
    """Rows on which kinds are tried."""

    member: np.ndarray  # (rows,): the place of each row's kind, or NONE
    by_rule: np.ndarray  # (rows, n_kinds) bool: where each kind's rule holds
    cases: np.ndarray  # (rows,) bool
    weights: np.ndarray  # (rows,)
    groups: np.ndarray  # (rows,)

    def select(self, rows: np.ndarray) -> "Trial":
        return Trial(*(array[rows] for array in vars(self).values()))

    @classmethod
    def joined(cls, trials: list["Trial"]) -> "Trial":
        return cls(*(np.concatenate(arrays) for arrays in zip(*(vars(t).values() for t in trials), strict=True)))

    @property
    def unexplained(self) -> int:
        return int((self.cases & (self.member == NONE)).sum())


def one_per_group(groups: np.ndarray) -> np.ndarray:
    """A row of each group, in random order. Rows of one group are not independent, so a test takes only these."""
    order = np.random.default_rng(0).permutation(len(groups))
    return order[np.sort(np.unique(groups[order], return_index=True)[1])]


def weighted_interval(cases: np.ndarray, weights: np.ndarray, groups: np.ndarray, tilt: float) -> tuple[float, float]:
    """Wilson's interval for the share of cases among these rows, with groups as the units.

    Where cases and other rows weigh differently, the interval of the plain share is moved by that odds ratio.
    `tilt` stands in for the ratio where the rows are all of one class.
    """
    if not len(cases):
        return np.nan, np.nan
    if 0 < cases.sum() < len(cases):
        tilt = weights[cases].mean() / weights[~cases].mean()
    low, high = map(float, share_interval(np.array(cases.mean()), np.array(len(np.unique(groups)))))
    return tilt * low / (tilt * low + 1 - low), tilt * high / (tilt * high + 1 - high)


@np.errstate(invalid="ignore", divide="ignore")
def confirm(trial: Trial) -> pd.DataFrame:
    """A line per kind: its lift, a one-sided exact test, and the precision and coverage of the kind and its rule."""
    member, cases, weights, count = trial.member, trial.cases, trial.weights, trial.by_rule.shape[1]
    single = one_per_group(trial.groups)
    drawn, hits = tally(member[single], count), tally(member[single], count, cases[single])
    p = holm(stats.hypergeom.sf(hits - 1, len(single), cases[single].sum(), drawn))

    case_weights = weights * cases
    all_cases = case_weights.sum()
    base = all_cases / weights.sum()
    tilt = all_cases / cases.sum() / ((weights.sum() - all_cases) / (~cases).sum())
    held, held_by_rule = tally(member, count, case_weights), case_weights @ trial.by_rule
    precision = held / tally(member, count, weights)
    own = [member == place for place in range(count)]
    ends = np.reshape([weighted_interval(cases[r], weights[r], trial.groups[r], tilt) for r in own], (count, 2))
    return pd.DataFrame(
        {
            "lift": precision / base,
            "lift_low": ends[:, 0] / base,
            "lift_high": ends[:, 1] / base,
            "p_adjusted": p,
            "confirmed": p < ALPHA,
            "test_rows": tally(member, count),
            "test_positives": tally(member, count, cases).astype(int),
            "rule_precision": held_by_rule / (weights @ trial.by_rule),
            "rule_coverage": held_by_rule / all_cases,
            "precision": precision,
            "coverage": held / all_cases,
        }
    )


def overlaps(member: np.ndarray, other: np.ndarray, count: int) -> np.ndarray:
    """The Jaccard overlaps (count, groups of `other`) of two assignments (rows,) of the same rows."""
    ours, theirs = member[:, None] == np.arange(count), other[:, None] == np.arange(other.max(initial=NONE) + 1)
    shared = ours.T.astype(float) @ theirs
    return shared / (ours.sum(0)[:, None] + theirs.sum(0) - shared).clip(1)


def stability(member: np.ndarray, others: list[np.ndarray], count: int) -> np.ndarray:
    """Per kind, the mean over other assignments of its rows' best overlap with one of their groups."""
    return np.mean([overlaps(member, other, count).max(1, initial=0) for other in others], axis=0)

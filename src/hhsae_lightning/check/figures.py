"""A check's figures, for all of its rows or for one group of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.discovery.confirmation import Trial, confirm, weighted_interval
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.evaluation.intervals import Bootstrap, interval
from hhsae_lightning.evaluation.metrics import calibration_error, classification_metrics

FEWEST_CASES = 10  # and as many other rows; with fewer, a figure is noise
RESAMPLED = {0: 45_000, 1: 5_000}  # the most rows of each class that a bootstrap takes
CALIBRATING_CASES = 40  # assumed, where a model does not say on how many cases its risks were set


@dataclass(frozen=True)
class Scored:
    """Labelled rows, and what the model makes of each."""

    y: np.ndarray  # (rows,)
    logit: np.ndarray | None  # (rows,); None for a model with no risk score
    trial: Trial  # its cases are the cohort's rows, if the kinds are those of a cohort

    def select(self, rows: np.ndarray) -> "Scored":
        return Scored(self.y[rows], None if self.logit is None else self.logit[rows], self.trial.select(rows))


def is_enough(cases: float, rows: float) -> bool:
    return min(cases, rows - cases) >= FEWEST_CASES


def with_ends(name: str, value: float, low: float, high: float) -> dict[str, float]:
    return {name: float(value), f"{name}_low": float(min(low, value)), f"{name}_high": float(max(high, value))}


def share(name: str, hits: np.ndarray, trial: Trial) -> dict[str, float]:
    """The share of the trial's rows that are `hits` (rows,), with its 95% interval."""
    if not len(hits):
        return with_ends(name, np.nan, np.nan, np.nan)
    weights, cases = trial.weights, trial.cases
    tilt = weights[cases].mean() / weights[~cases].mean() if 0 < cases.sum() < len(cases) else 1.0
    return with_ends(name, np.average(hits, weights=weights), *weighted_interval(hits, weights, trial.groups, tilt))


def expected_cases(y: np.ndarray, risk: np.ndarray, trial: Trial, calibrating_cases: float) -> dict[str, float]:
    """The sum of the risks, and the range that holds the count of cases 19 times in 20 if nothing has changed.

    The range allows for chance, for rows of one group that go together, for weights, and for the error of
    risks that were themselves set on only `calibrating_cases`. More new rows never shrink that last part.
    """
    weights = trial.weights
    expected = max(weights @ risk, 1e-12)
    spread = weights * risk * (1 - risk)
    # With equal weights, `chance` is the sum of `spread`.
    other, case = (np.average(w, weights=w) for w in (weights[y == c] if c in y else weights for c in (0, 1)))
    chance = spread @ (case * (1 - risk) + other * risk)
    misses = weights * (y - risk * (weights @ y) / expected)
    together = np.square(np.bincount(trial.groups, misses)).sum() / max(misses @ misses, 1e-12)
    variance = chance * max(together, 1) + spread.sum() * expected / case / calibrating_cases
    reach = 1.96 * np.sqrt(variance / expected) / 2  # on the scale of square roots, where a count is about normal
    low, high = max(np.sqrt(expected) - reach, 0) ** 2, (np.sqrt(expected) + reach) ** 2
    return with_ends("expected", expected, np.floor(low), min(np.ceil(high), weights.sum()))


def ranking(y: np.ndarray, logit: np.ndarray, trial: Trial) -> dict[str, float]:
    """AUC and AUPRC. For many rows, the intervals are those of a sample, and so a little wide."""
    if not is_enough(y.sum(), len(y)):
        return with_ends("auc", np.nan, np.nan, np.nan) | with_ends("auprc", np.nan, np.nan, np.nan)
    found, random = classification_metrics(y, logit, trial.weights), np.random.default_rng(0)
    rows = np.concatenate([random.permutation(np.flatnonzero(y == c))[:most] for c, most in RESAMPLED.items()])
    stand_for = np.bincount(y, trial.weights) / np.bincount(y[rows], trial.weights[rows])
    resampled = Bootstrap(y[rows], trial.groups[rows], weights=trial.weights[rows] * stand_for[y[rows]])
    auc, auprc = interval(resampled.auc(logit[rows])), interval(resampled.auprc(logit[rows]))
    return with_ends("auc", found["auc"], *auc) | with_ends("auprc", found["auprc"], *auprc)


def main_figures(scored: Scored, calibrating_cases: float) -> dict[str, float]:
    """`rows`, `cases` and `unexplained` are counted as they stand. All else is weighted, `seen` included."""
    y, logit, trial = scored.y, scored.logit, scored.trial
    figures = {"rows": len(y), "cases": int(y.sum()), "seen": float(trial.weights @ y), **share("rate", y == 1, trial)}
    if logit is not None:
        risk = special.expit(logit.astype(float))
        figures |= expected_cases(y, risk, trial, calibrating_cases) | ranking(y, logit, trial)
        figures["expected_rate"] = figures["expected"] / trial.weights.sum()
        figures["calibration_error"] = calibration_error(y, risk, trial.weights)
    if trial.by_rule.shape[1]:
        cases = trial.select(trial.cases)
        figures |= {"cohort_rows": len(cases.member), "unexplained": trial.unexplained}
        figures |= share("unexplained_share", cases.member == NONE, cases)
        figures |= share("unexplained_rate", trial.cases & (trial.member == NONE), trial)
    return figures


def kind_figures(trial: Trial) -> pd.DataFrame:
    """A line per kind: those of `confirm`, with more intervals. `rate` is its cases as a share of all rows."""
    cases = trial.select(trial.cases)
    lines = [
        share("precision", trial.cases[trial.member == place], trial.select(trial.member == place))
        | share("coverage", cases.member == place, cases)
        | share("rate", trial.cases & (trial.member == place), trial)
        for place in range(trial.by_rule.shape[1])
    ]
    return confirm(trial).drop(columns=["precision", "coverage"]).join(pd.DataFrame(lines))

"""Do the kinds hold on rows that had no part in finding them? This only reports: nothing is chosen by it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.conditions.rules import parse_rule
from hhsae_lightning.conditions.tree import places_in
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.people import BIRTH
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.rows import row_hashes
from hhsae_lightning.discovery.kinds import Kind, Kinds
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.evaluation.metrics import holm, share_interval
from hhsae_lightning.model.tuned import AnyNetwork

ALPHA = 0.01
SIZE = 128
FEWEST_COMPARED = 5
REPEATS = 0.1  # new rows may equal old ones by chance


@dataclass(frozen=True)
class Assignment:
    """Labelled rows, and which kind and which rules take each. The kinds are in their listed order."""

    in_kind: np.ndarray  # (rows, n_kinds) bool
    by_rule: np.ndarray  # (rows, n_kinds) bool: where each kind's rule holds
    cases: np.ndarray  # (rows,) bool
    weights: np.ndarray  # (rows,)
    groups: np.ndarray  # (rows,): rows that share a number count once

    @classmethod
    def of(cls, network: AnyNetwork, kinds: Kinds, part: Part) -> "Assignment":
        in_kind, by_rule = [], []
        for batch in part.batches():
            in_kind.append(kinds.in_kind(kinds.assign(network, part.preprocessor, batch.cells)))
            by_rule.append(kinds.rules_hold(part.preprocessor, batch.cells))
        cases = in_cohort(part, kinds.cohort, "discovery.cohort")
        return cls(np.concatenate(in_kind), np.concatenate(by_rule), cases, part.weights, part.groups)

    @classmethod
    def joined(cls, parts: list["Assignment"]) -> "Assignment":
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])))

    def select(self, rows: np.ndarray) -> "Assignment":
        return Assignment(*(array[rows] for array in vars(self).values()))

    def member(self, kinds: Kinds) -> np.ndarray:
        """The number of each row's kind, or NONE -> (rows,)."""
        return np.where(self.in_no_kind, NONE, self.in_kind @ np.array(kinds.numbers, int))

    @property
    def in_no_kind(self) -> np.ndarray:
        return self.in_kind.sum(1) == 0

    @property
    def unexplained(self) -> int:
        return int((self.cases & self.in_no_kind).sum())

    @property
    def matching_unexplained(self) -> int:
        """How many of those meet a kind's rule, and so show a known pattern."""
        return int((self.cases & self.in_no_kind & self.by_rule.any(1)).sum())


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
def confirm(assignment: Assignment) -> pd.DataFrame:
    """A line per kind: its lift, a one-sided exact test, and its precision and coverage."""
    in_kind, cases, weights = assignment.in_kind, assignment.cases, assignment.weights
    tested = assignment.select(one_per_group(assignment.groups))
    drawn, hits = tested.in_kind.sum(0), tested.in_kind[tested.cases].sum(0)
    p = holm(scipy.stats.hypergeom.sf(hits - 1, len(tested.cases), tested.cases.sum(), drawn))

    case_weights = weights * cases
    all_cases = case_weights.sum()
    base_rate = all_cases / weights.sum()
    tilt = all_cases / cases.sum() / ((weights.sum() - all_cases) / (~cases).sum())
    held = case_weights @ in_kind
    precision = held / (weights @ in_kind)
    intervals = [weighted_interval(cases[own], weights[own], assignment.groups[own], tilt) for own in in_kind.T]
    low, high = np.reshape(intervals, (-1, 2)).T
    return pd.DataFrame(
        {
            "lift": precision / base_rate,
            "lift_low": low / base_rate,
            "lift_high": high / base_rate,
            "p_adjusted": p,
            "confirmed": p < ALPHA,
            "test_rows": in_kind.sum(0),
            "test_positives": in_kind[cases].sum(0),
            "precision": precision,
            "coverage": held / all_cases,
        }
    ).join(rule_figures(assignment))


@np.errstate(invalid="ignore", divide="ignore")
def rule_figures(assignment: Assignment) -> pd.DataFrame:
    """A line per kind: what its rule, as it is printed, picks among these rows."""
    by_rule, weights, case_weights = assignment.by_rule, assignment.weights, assignment.weights * assignment.cases
    figures = {
        "rule_precision": case_weights @ by_rule / (weights @ by_rule),
        "rule_coverage": case_weights @ by_rule / case_weights.sum(),
        "rule_rows": by_rule.sum(0),
        "rule_rows_in_module": (by_rule & assignment.in_kind).sum(0),
    }
    return pd.DataFrame(figures)


def is_range_of_dates(rule: str | None, preprocessor: Preprocessor) -> bool:
    """Such a kind is one stretch of the past, whose rows are no independent evidence. A date of birth is an age."""
    columns = [preprocessor.columns[place] for place in places_in(parse_rule(rule, preprocessor)[0])] if rule else []
    return bool(columns) and all(c.kind == "date" and not BIRTH.search(c.name) for c in columns)


def measured(kinds: list[Kind], figures: pd.DataFrame, assignment: Assignment, part: Part) -> list[Kind]:
    """The `kinds` with their `figures`. In a log, the episodes and entities of their cases are of the same rows."""
    table, done = part.table, []
    is_log = table.entities or (table.group is None and table.time is not None and table.units.max() + 1 < len(table.y))
    for kind, line, own in zip(kinds, figures.to_dict("records"), assignment.in_kind.T & assignment.cases, strict=True):
        line["confirmed"] &= not is_range_of_dates(kind.rule, part.preprocessor)
        counts = [(len(set(values[part.rows[own]]) - {-1}), name) for name, values in table.entities.items()]
        fewest, entity = min((count for count in counts if count[0]), default=(None, None))
        episodes = len(set(assignment.groups[own])) if is_log else None
        done.append(replace(kind.measured(line), episodes=episodes, entities=fewest, entity=entity))
    return done


def overlaps(in_kind: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """The Jaccard overlaps (n_kinds, n_clusters) of kinds (rows, n_kinds) with `clusters` (rows,) of the same rows."""
    in_cluster = clusters[:, None] == np.arange(clusters.max(initial=NONE) + 1)
    shared = in_kind.T.astype(float) @ in_cluster
    return shared / (in_kind.sum(0)[:, None] + in_cluster.sum(0) - shared).clip(1)


def stability(in_kind: np.ndarray, others: list[np.ndarray]) -> np.ndarray:
    """Each kind's best overlap with a cluster, as a mean over `others`, which are other clusterings of the rows."""
    best = [overlaps(in_kind, clusters).max(1, initial=0) for clusters in others]
    return np.mean(best, axis=0) if best else np.full(in_kind.shape[1], np.nan)


def stored_hashes(cells: np.ndarray) -> np.ndarray:
    """24 bits for each row of `cells` (rows, n_columns)."""
    return row_hashes(cells) >> 40


def short_hashes(cells: np.ndarray) -> np.ndarray:
    return np.unique(stored_hashes(cells))


def take_sketch(cells: np.ndarray) -> list[int]:
    """The lowest hashes of `cells` (cases, n_columns)."""
    return short_hashes(cells)[:SIZE].tolist()


def are_unseen(cells: np.ndarray, sketch: list[int]) -> bool:
    """False also where it cannot be told."""
    hashes = short_hashes(cells)
    compared = hashes if len(sketch) < SIZE else hashes[hashes <= sketch[-1]]
    return bool(sketch) and len(compared) >= FEWEST_COMPARED and bool(np.isin(compared, sketch).mean() <= REPEATS)

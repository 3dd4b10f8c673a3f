"""Groups of unusual rows that training did not have: candidates for a new kind.

A *mark* is a feature that makes a row unusual. The model knows what share of its training rows had each mark, above
each of several levels of `unusual`. A candidate is the rows with a mark that has become many times commoner.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.preprocessing import normalize

from hhsae_lightning.check.figures import Scored
from hhsae_lightning.data.columns import CategoryColumn
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.words import describe
from hhsae_lightning.discovery.evidence import module_column
from hhsae_lightning.discovery.kinds import NONE, Kinds
from hhsae_lightning.discovery.rules import RuleSearch, all_hold, rule_sql
from hhsae_lightning.evaluation.unusual import LEVELS, Unusual, count_marks, share_below

ALPHA = 0.02  # the chance of any candidate among rows like the training rows, by Bonferroni's correction
EXCESS = 3  # how many times commoner a mark must have become
FEWEST_ROWS = 5
MOST_ROUNDS = 20
SAME_GROUP = 0.7  # the cosine between the mean rows of two groups that are joined
MOVED = 2.0  # a feature whose median part in the distance is above this has moved in most rows. Its mean was 1.
SAMPLED_ROWS = 2000
LISTED_ROWS = 1000  # of each candidate
COLUMNS = ["candidate", "name", "rule", "rows", "share", "rule_rows", "rule_coverage", "unusual", "module", "cases"]


@dataclass(frozen=True)
class Marked:
    """The new rows, as the search sees them."""

    unusual: np.ndarray  # (rows,)
    marks: sparse.csr_matrix  # (rows, marks)
    shares: np.ndarray  # (rows,): each one's weight, as a share of all
    groups: np.ndarray  # (rows,)

    @classmethod
    def of(cls, then: Unusual, part: Part) -> "Marked":
        """A feature that has moved in most rows, such as the year, is drift and no kind, so it does not count."""
        counted = np.median(then.ordinary.parts(part.sample(SAMPLED_ROWS, 0).x), axis=0) < MOVED
        distances, marks = zip(*(then.ordinary.measure(batch.x, counted) for batch in part.batches()), strict=True)
        unusual = share_below(then.distances, np.concatenate(distances))
        return cls(unusual, sparse.vstack(marks, format="csr"), part.weights / part.weights.sum(), part.groups)

    def p_values(self, then: Unusual, left: np.ndarray) -> np.ndarray:
        """(levels, marks): the adjusted chance of so many marks among the rows `left` (rows,), if nothing is new."""
        rows, share = (count_marks(self.marks, self.unusual, left * weights) for weights in (1.0, self.shares))
        units = np.empty(rows.shape)  # rows of one group go together, so they count once
        for level, above in enumerate(np.flatnonzero(left & (self.unusual > least)) for least in LEVELS):
            of_group = sparse.csr_matrix((above * 0 + 1, (self.groups[above], above)), (len(left), len(left)))
            units[level] = (of_group @ self.marks).getnnz(0)
        rows_now, rows_then = units / share.clip(1e-12), then.rows * units / rows.clip(1)
        both = np.ceil(units + then.marked * rows_then - 1e-3)
        p = stats.binom.sf(units - 1, both, rows_now / (rows_now + rows_then).clip(1e-12))
        tests = max(np.count_nonzero(rows + then.marked * then.rows >= FEWEST_ROWS), 1)
        return np.where((units >= FEWEST_ROWS) & (share > EXCESS * then.marked), p * tests, np.inf)


def surplus_rows(then: Unusual, new: Marked, left: np.ndarray) -> Iterator[np.ndarray]:
    """The rows (rows,) of the clearest surplus among those `left`, then of the clearest among the rest, and so on."""
    for _ in range(MOST_ROUNDS):
        p = new.p_values(then, left)
        if p[:, :-1].min() < ALPHA:
            p = p[:, :-1]  # rows that are unusual "in any way" may be of several kinds, so that mark comes last
        if p.min() >= ALPHA:
            return
        level, mark = np.unravel_index(p.argmin(), p.shape)
        rows = left & (new.unusual > LEVELS[level]) & new.marks[:, mark].toarray().ravel()
        left = left & ~rows
        yield rows


def mean_shift(then: Unusual, part: Part, rows: np.ndarray) -> np.ndarray:
    """How the mean (n_features,) of the rows marked in `rows` differs from that of ordinary rows."""
    return part.select(np.flatnonzero(rows)).sample(SAMPLED_ROWS, 0).x.mean(0) - then.ordinary.centre


def find_groups(then: Unusual, part: Part, is_known: np.ndarray) -> list[np.ndarray]:
    """Each candidate's rows (rows,), the largest first. Those marked in `is_known` are in none."""
    groups: list[np.ndarray] = []
    directions = np.empty((0, len(then.ordinary.centre)))
    for rows in surplus_rows(then, Marked.of(then, part), ~is_known):
        direction = normalize(mean_shift(then, part, rows)[None])
        if (cosines := directions @ direction[0]).max(initial=0) > SAME_GROUP:
            groups[cosines.argmax()] |= rows
        else:
            groups, directions = [*groups, rows], np.r_[directions, direction]
    return sorted(groups, key=lambda rows: -part.weights[rows].sum())


def with_new_levels(part: Part, rows: np.ndarray) -> tuple[Preprocessor, np.ndarray]:
    """The columns and cells for a rule, which may name a level that only the rows marked in `rows` bring."""
    columns, cells = list(part.preprocessor.columns), part.cells.copy()
    for place, old in enumerate(columns):
        if isinstance(old, CategoryColumn) and old.features and (cells[rows, place] == len(old.levels)).any():
            given = part.table.features[old.name].iloc[part.rows]
            columns[place] = CategoryColumn.fit(given, old.title, old.one_hot)
            cells[:, place] = Preprocessor((columns[place],)).read(given.to_frame(old.name), quiet=True)[:, 0]
    return replace(part.preprocessor, columns=tuple(columns)), cells


def find_candidates(
    then: Unusual | None, kinds: Kinds, part: Part, scored: Scored
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A line per candidate, and a line for each of its most unusual rows.

    A row that is in a kind and meets that kind's rule is known, however many such rows there are.
    """
    if then is None:
        return pd.DataFrame(columns=COLUMNS), pd.DataFrame()
    assignment, lines, listed = scored.assignment, [], []
    member = assignment.member(kinds)
    for number, own in enumerate(find_groups(then, part, (assignment.in_kind & assignment.by_rule).any(1))):
        preprocessor, cells = with_new_levels(part, own)
        search = RuleSearch.of(preprocessor, Rows(None, own.astype(int), part.weights, cells=cells), own, 0)
        by_rule = all_hold(conditions := search.rule(own), cells) & bool(conditions)
        kind, held = max(pd.Series(member[own]).value_counts().items(), key=lambda pair: pair[1])
        lines.append(
            {
                "candidate": number,
                "name": describe(part.preprocessor, mean_shift(then, part, own)),
                "rule": rule_sql(conditions, preprocessor.columns),
                "rows": int(own.sum()),
                "share": np.average(own, weights=part.weights),
                "rule_rows": int(by_rule.sum()),
                "rule_coverage": by_rule[own].mean(),
                "unusual": np.median(scored.unusual[own]),
                "module": kind if kind != NONE and 2 * held > own.sum() else None,
                "cases": int(scored.y[own].sum()),
            }
        )
        places = np.flatnonzero(own)[np.argsort(-scored.unusual[own], kind="stable")[:LISTED_ROWS]]
        rows = part.select(places)
        facts = {"id": rows.ids, "module": module_column(member[places]), "unusual": scored.unusual[places].round(4)}
        words = then.columns(part.preprocessor, rows.cells, rows.x)
        listed.append(pd.DataFrame({"candidate": number, **facts, "unusual_columns": words}))
    table = pd.DataFrame(lines, columns=COLUMNS).astype({"module": "Int64"})
    return table, pd.concat(listed, ignore_index=True) if listed else pd.DataFrame()

"""The rows that a page lists, each with its reasons, and what each kind's rows look like beside the others."""

import numpy as np
import pandas as pd
from scipy import sparse, special

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.columns import CategoryColumn
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.people import FEWEST_PEOPLE
from hhsae_lightning.data.words import join_words, phrase
from hhsae_lightning.discovery.cofiring import affinity
from hhsae_lightning.discovery.evidence import module_column
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.discovery.membership import DROPPED, NONE, ByMotif
from hhsae_lightning.discovery.naming import shown_texts
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.risk.reasons import reasons_in_words

MOST_ROWS = 8000  # that describe the kinds or the atoms
SHOWN_CHARACTERS = 240


def texts_of(part: Part) -> list[np.ndarray]:
    """For each column of text, the start of each row's (rows,), on one line."""
    found = []
    for whole in shown_texts(part):
        texts = whole.str.slice(0, SHOWN_CHARACTERS + 1)
        cut = [text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}..." for text in texts]
        found.append(np.array([" ".join(text.split()) for text in cut], object))
    return found


def why_no_kind(model: Model, kinds: Kinds, part: Part) -> np.ndarray:
    """For each row (rows,), what kept it out of the kinds, if it is in none."""
    membership, why = kinds.membership, np.full(len(part), "It is like none of the kinds", object)
    why[membership.assign(model.network, part.x) == DROPPED] = "Its kind was dropped in a review"
    if isinstance(membership, ByMotif):
        score = "chance of being in the cohort" if kinds.cohort else "risk"
        is_under = model.network.logit(part.x) <= membership.cut  # type: ignore[union-attr]
        why[is_under] = f"Its {score} is under the cut of {special.expit(membership.cut):.4g}"
    for row, holds in enumerate(kinds.rules_hold(part.preprocessor, part.cells)):
        why[row] += f", though it meets the rule of kind {kinds.numbers[holds.argmax()]}." if holds.any() else "."
    return why


def row_lines(model: Model, rows: Part) -> pd.DataFrame:
    """What a page says of each row."""
    kinds, tables = model.kinds or Kinds(), []
    for part in rows.batches():
        member = model.assign(part.cells, part.x)
        label = pd.arrays.IntegerArray(part.y.astype(np.int64), part.unknown) if model.partial_labels else part.y
        lines = pd.DataFrame({"id": part.ids, "label": label, "module": module_column(member)}, part.places)
        if model.risk is not None and len(part):
            lines["risk"] = special.expit(model.risk.logit(part.x))
            lines["reasons"] = reasons_in_words(model.risk, part.preprocessor, part.cells, model.history)
        if texts := texts_of(part):
            lines["text"] = join_words(np.column_stack(texts))
        if len(kinds) and len(part) and kinds.is_labelled:
            lines["why_no_kind"] = pd.Series(why_no_kind(model, kinds, part)).where(member == NONE).to_numpy()
        tables.append(lines if kinds.is_labelled else lines.drop(columns="label"))
    return pd.concat(tables)


def members_of(model: Model, part: Part) -> pd.DataFrame:
    """The `row_lines` of the rows that are in a kind, or are cases."""
    in_kind, cohort = model.assign_part(part) != NONE, model.kinds and model.kinds.cohort
    return row_lines(model, part.select(in_kind | (part.y == 1) | in_cohort(part, cohort or None, "discovery.cohort")))


def by_line(lines: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """A row with no id is named by its line in the file."""
    return (lines.rename(columns={"id": "line"}) if data.table.id is None else lines).reset_index(drop=True)


def list_members(model: Model, data: Dataset) -> pd.DataFrame:
    """Of all splits, in the order of the source."""
    tables = [members_of(model, part).assign(split=split) for split, part in data.parts.items() if len(part)]
    members = pd.concat([table for table in tables if len(table)] or tables).sort_index(kind="stable")
    members.insert(1, "split", members.pop("split"))
    return by_line(members, data)


def list_alerts(model: Model, data: Dataset, count: int) -> pd.DataFrame:
    """The held-out rows that stand for the `count` riskiest, in that order."""
    assert model.risk is not None
    part = data.test or data.val
    order = np.argsort(-np.concatenate([model.risk.logit(batch.x) for batch in part.batches()]), kind="stable")
    before = part.weights[order].cumsum() - part.weights[order]
    return by_line(row_lines(model, part.select(order[before < count])), data)


def blurred(points: np.ndarray, cells: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Each of `points` as the mean of the nearest `cells` (rows,) of several people, and short of their extremes.

    So a value stays as it is only if several people share it. With too few people, all are NaN.
    """
    cells, people = cells[~np.isnan(cells)], people[~np.isnan(cells)]
    own = pd.Series(cells).groupby(people)
    if own.ngroups < 2 * FEWEST_PEOPLE:
        return np.full(len(points), np.nan)
    points, found = points.clip(own.min().nsmallest(FEWEST_PEOPLE).max(), own.max().nlargest(FEWEST_PEOPLE).min()), []
    for point in points:
        order = np.argsort(np.abs(cells - point))
        nearest = order[~pd.Index(people[order]).duplicated()][:FEWEST_PEOPLE]
        found.append(point + (cells[nearest] - point).mean())
    return np.array(found)


def typical_values(model: Model, train: Part, seed: int) -> pd.DataFrame:
    """Each mark's median or share among the kind's rows, and among the rows that are no case."""
    part, kinds, preprocessor = train.keep_cases(MOST_ROWS, seed), model.kinds or Kinds(), model.preprocessor
    member, people, lines = model.assign(part.cells, part.x), part.table.people[part.rows], []
    background = ~in_cohort(part, kinds.cohort, "discovery.cohort")

    def median(place: int, rows: np.ndarray) -> str:
        column, cells = preprocessor.columns[place], part.cells[:, place]
        counts = pd.Series(part.weights[rows]).groupby(cells[rows]).sum()
        if not len(counts) or isinstance(column, CategoryColumn):
            return column.show(np.r_[counts.nlargest(1).index, np.nan][:1])[0]
        middle = counts.index[counts.cumsum() >= counts.sum() / 2][:1].to_numpy()
        return column.show(blurred(middle, cells, people))[0]

    for kind in kinds:
        sides = member == kind.number, background
        for feature in kind.marks if min(len(set(people[side])) for side in sides) >= FEWEST_PEOPLE else ():
            place, words, x = preprocessor.owners[feature], preprocessor.features[feature], part.x[:, feature]
            shift = np.subtract(*(np.average(x[side], weights=part.weights[side]) for side in sides))
            if words.is_share:
                holds = (x > x.mean()) == (shift > 0)
                values = [f"{np.average(holds[side], weights=part.weights[side]):.0%}" for side in sides]
            else:
                values = [median(place, side) for side in sides]
            said, measure = phrase(preprocessor, feature, shift), "share" if words.is_share else "median"
            lines.append((kind.number, preprocessor.columns[place].name, said, measure, *values))
    return pd.DataFrame(lines, columns=["module", "column", "feature", "measure", "typical", "background"])


def affinity_graph(motifs: sparse.csr_matrix, kinds: Kinds, most: int = 60) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Nodes (the modules' motifs, then the busiest others) and edges, from the cohort's motifs (rows, n_motifs)."""
    fired, home = motifs.getnnz(0), np.full(motifs.shape[1], NONE)
    for kind in reversed(kinds.listed):  # a motif of several kinds is drawn with the largest
        home[kind.motifs] = kind.number
    shown = np.lexsort((-fired, home == NONE))[: min(most, np.count_nonzero(fired))]
    nodes = pd.DataFrame({"motif": shown, "module": home[shown], "share": fired[shown] / max(motifs.shape[0], 1)})
    weights = np.triu(affinity(motifs[:, shown]))
    first, second = np.nonzero(weights)
    return nodes, pd.DataFrame({"motif": shown[first], "other": shown[second], "affinity": weights[first, second]})

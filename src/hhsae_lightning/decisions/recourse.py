"""The smallest change that takes a row under the threshold: in the fewest columns, and then by the least in each.

A change is measured by the share of training rows that it moves past. Any other level counts as half of them.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.data.columns import SCORES, CategoryColumn, Column
from hhsae_lightning.data.splits import listed
from hhsae_lightning.data.words import join_words
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import unclashed
from hhsae_lightning.reading.files import find_column
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.synthesis.relations.base import Keeper, differs
from hhsae_lightning.synthesis.sample import with_cells
from hhsae_lightning.text.columns import TextColumn

BEAM = 4  # the best tries of a row that go on to one more column
STEPS = 24  # values tried between a row's own and one that passes
LEVEL_DISTANCE = 0.5
MARGIN = 1e-4  # in the logit, so that rounding cannot undo a change
BATCH_CELLS = 4_000_000


def values_of(column: Column) -> np.ndarray:
    """The cells to try. None is a gap or a code."""
    if isinstance(column, CategoryColumn):
        return np.arange(min(column.own, len(column.levels)), dtype=float)
    values = column.legal(np.r_[column.grid or column.quantiles[::2], column.span or (column.low, column.high)])
    return np.setdiff1d(values, column.far)


def distance(column: Column, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    if isinstance(column, CategoryColumn):
        return LEVEL_DISTANCE * differs(before, after)
    values = column.filled(np.stack([before, after]))
    # The second term orders values between which no training row lies.
    ranks = np.interp(values, column.quantiles, special.ndtr(SCORES)) + 1e-3 * np.arcsinh(column.to_units(values))
    return np.abs(ranks[1] - ranks[0])


@dataclass(frozen=True)
class Recourse:
    model: Model
    places: list[int]  # of the columns that may change
    keeper: Keeper  # of the relations that those are in

    @classmethod
    def of(cls, model: Model, change: Sequence[str] | str) -> "Recourse":
        preprocessor, columns = model.preprocessor, model.preprocessor.columns
        model.needs_cases("Recourse")
        if model.risk is None or model.threshold is None:
            raise UserError("Recourse needs a risk score and a threshold. Give threshold=RISK, or train with costs.")
        if not (change := listed(change)):
            raise UserError("Name the columns that may change, as in change=[loan,debt_ratio].")
        names = dict.fromkeys(find_column([*preprocessor.names, *model.protected], name, "change") for name in change)
        usable = {c.name: at for at, c in enumerate(columns) if c.features and not isinstance(c, TextColumn)}
        for name in names:
            if name not in usable or (model.history and name in model.history.names):
                raise UserError(f"change names {name!r}, which is unused, protected, text, or made from other rows.")
        places, sampler = [usable[name] for name in names], model.sampler
        relations = [own for own in sampler.relations if set(own.places) & set(places)] if sampler else []
        for own in relations:
            if own.type in ("sum", "product", "one_hot") and len(set(own.places) & set(places)) == 1:
                tied = listing(column.name for column in own.pick(columns))
                message = f"{own.describe(own.pick(columns))} in every training row. Allow more of {tied} to change."
                warnings.warn(DataWarning(message), stacklevel=3)
        return cls(model, places, Keeper(relations, columns, sampler.marginals_of(preprocessor) if sampler else []))

    def excess(self, cells: np.ndarray) -> np.ndarray:
        """How far each row's logit is above the threshold (rows,). It passes below 0."""
        assert self.model.risk is not None
        return self.model.risk.logit(self.model.preprocessor.expand(cells)) - special.logit(self.model.threshold)

    def tries(self, given: np.ndarray, start: np.ndarray, places: np.ndarray, values: np.ndarray) -> tuple:
        """Each of the rows `start`, which were `given`, with one of `places` (n,) set to one of `values` (rows, n).

        Returns their cells (rows, n, n_columns), and their excess and size (rows, n). What a relation forbids has an
        infinite excess. The size is the number of columns that differ, plus a fraction for how much they do.
        """
        rows, count = values.shape
        cells, given = np.asfortranarray(start.repeat(count, 0)), given.repeat(count, 0)
        cells[np.arange(len(cells)), np.tile(places, rows)] = values.ravel()
        everyone, keeper, columns = np.arange(len(cells)), self.keeper, self.keeper.columns
        keeper.mend_once(cells, everyone, given, 0, np.random.default_rng(0))  # what follows from a column moves too
        changed = differs(cells, given)
        is_legal = ~np.delete(changed, self.places, 1).any(1) & ~(changed & np.isnan(cells)).any(1)
        for relation in keeper.relations:
            is_legal[keeper.breakers(relation, cells, everyone, given)] = False
        far = sum(distance(columns[place], given[:, place], cells[:, place]) for place in self.places)
        size, excess = changed.sum(1) + far / (2 * len(self.places)), np.full(len(cells), np.inf)
        excess[is_legal] = self.excess(cells[is_legal]) + MARGIN
        return cells.reshape(rows, count, -1), excess.reshape(rows, count), size.reshape(rows, count)

    def search(self, given: np.ndarray) -> np.ndarray:
        """A beam search, by one more column at a time. A row for which nothing passes stays as it is."""
        values = [values_of(self.keeper.columns[place]) for place in self.places]
        places, tried = np.repeat(self.places, list(map(len, values))), np.concatenate(values)
        found, rows, beam = given.copy(), np.arange(len(given)), given[:, None]
        for _ in range(len(self.places) + 1):  # the last round may revise a column
            start, own = beam.reshape(-1, given.shape[1]), given[rows].repeat(beam.shape[1], 0)
            cells, excess, size = self.tries(own, start, places, np.tile(tried, (len(start), 1)))
            cells, excess, size = (part.reshape(len(rows), -1, *part.shape[2:]) for part in (cells, excess, size))
            done = (excess < 0).any(1)
            found[rows[done]] = cells[done, np.where(excess < 0, size, np.inf)[done].argmin(1)]
            # Of each try's values for one column only the best goes on, or the beam would hold one idea four times.
            edges = np.flatnonzero(np.diff(np.tile(places, beam.shape[1]), prepend=-1))
            best = edges + np.stack([part.argmin(1) for part in np.split(excess, edges[1:], 1)], 1)
            best = np.take_along_axis(best, np.take_along_axis(excess, best, 1).argsort(1)[:, :BEAM], 1)
            rows, beam = rows[~done], np.take_along_axis(cells, best[:, :, None], 1)[~done]
            if not len(rows):
                break
        return found

    def shrink(self, given: np.ndarray, found: np.ndarray) -> None:
        """Move each changed cell of `found` back, as far as the row still passes. Each round takes finer steps."""
        for turn, place in product(range(3), self.places):
            column, rows = self.keeper.columns[place], np.flatnonzero(differs(given[:, place], found[:, place]))
            if not len(rows):
                continue
            own, new = given[rows, place], found[rows, place]
            values = np.c_[own, new]
            if not isinstance(column, CategoryColumn):
                between = new + np.outer(np.linspace(0, STEPS**-turn, STEPS + 1), column.filled(own) - new)
                values = np.c_[values, column.legal(between.T)]
            cells, excess, size = self.tries(given[rows], found[rows], np.full(values.shape[1], place), values)
            best = np.where(excess < 0, size, np.inf).argmin(1)
            found[rows[(excess < 0).any(1)]] = cells[np.arange(len(rows)), best][(excess < 0).any(1)]

    def __call__(self, frame: pd.DataFrame, cells: np.ndarray, typed: bool = False) -> pd.DataFrame:
        """`frame`, whose cells are `cells`, changed where it helps, with `found`, `changes` and the new `risk`."""
        preprocessor, moved, flagged = self.model.preprocessor, cells.copy(), np.flatnonzero(self.excess(cells) >= 0)
        width = BEAM * len(SCORES) * len(self.places) * max(cells.shape[1], len(preprocessor.features))
        for rows in np.array_split(flagged, len(flagged) * width // BATCH_CELLS + 1):
            if len(rows):
                self.shrink(cells[rows], found := self.search(cells[rows]))
                moved[rows] = found
        excess, said = self.excess(moved), np.full((len(cells), len(self.places)), None, object)
        for at, place in enumerate(self.places):
            column, rows = preprocessor.columns[place], differs(cells[:, place], moved[:, place])
            before, after = (column.show(own[rows, place]) for own in (cells, moved))
            said[rows, at] = f"{column.name}: " + before + " -> " + after
        changes = np.where(excess < 0, join_words(said, "none is needed"), "no change in these columns is enough")
        risk = special.expit(excess + special.logit(self.model.threshold))
        added = {"found": excess < 0, "changes": pd.array(changes, "string"), "risk": risk}
        out = with_cells(preprocessor, frame, cells, moved, typed)
        return out.assign(**{unclashed(name, out.columns): values for name, values in added.items()})

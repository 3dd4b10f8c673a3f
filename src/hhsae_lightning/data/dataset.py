"""A table that is split, with a preprocessor fitted on its training rows: what every stage takes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.splits import Split
from hhsae_lightning.data.table import Table, digest, of_rows
from hhsae_lightning.reading.notices import without_cells
from hhsae_lightning.text.columns import fit_text, fit_uncut

FULL_SHARE = 0.1  # of the training rows, which must have all their history
BATCH_ROWS = 20_000


def short_log_warning(table: Table, train: np.ndarray) -> list[str]:
    if (share := table.has_full_history()[train].mean()) >= FULL_SHARE:
        return []
    assert table.history is not None and table.history.time is not None
    needed = table.history.time.length(table.history.needed)
    return [
        f"The log is short: {share:.0%} of the training rows have the {needed} of history that new rows will have. So "
        "new rows will have higher counts, and be reported as drift. Train on a longer log, or shorten data.windows."
    ]


@dataclass(frozen=True)
class Part:
    """Some rows of a table, such as one split. Their cells and features are worked out when first asked for."""

    table: Table
    rows: np.ndarray
    preprocessor: Preprocessor
    corrected: np.ndarray | None = None  # (rows,): the weights, where sampling has changed them
    table_cells: np.ndarray | None = field(default=None, repr=False)  # of all the table's rows, if already read

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def x(self) -> np.ndarray:
        """Features (rows, n_features)."""
        if self.table_cells is not None or self.preprocessor.has_text:  # which is slow to read twice
            return self.preprocessor.expand(self.cells)
        return self.preprocessor.transform(self.table.features, self.rows)

    @cached_property
    def cells(self) -> np.ndarray:
        """Cells (rows, n_columns)."""
        if self.table_cells is not None:
            return self.table_cells[self.rows]
        return self.preprocessor.read(self.table.features.iloc[self.rows])

    @cached_property
    def y(self) -> np.ndarray:
        return self.table.y[self.rows]

    @property
    def unknown(self) -> np.ndarray:
        """Which rows (rows,) have no label, and only stand in as the background."""
        unknown = self.table.labelling.unknown
        return np.zeros(len(self), bool) if unknown is None else unknown[self.rows]

    @cached_property
    def weights(self) -> np.ndarray:
        """How many rows each one stands for (rows,)."""
        if self.corrected is not None:
            return self.corrected
        return np.ones(len(self)) if self.table.weights is None else self.table.weights[self.rows]

    @property
    def places(self) -> np.ndarray:
        """Each row's place in the source (rows,), from 0, whatever was sampled or left out since."""
        return self.table.source.places[self.rows]

    @cached_property
    def groups(self) -> np.ndarray:
        """(rows,): rows that share a number are held out together, and count once as evidence."""
        return self.table.units[self.rows]

    @property
    def ids(self) -> np.ndarray:
        """The id column; or the row in the file, as `part.csv:17` if there are several; or else the place."""
        table = self.table
        if table.id is not None:
            return table.hidden[table.id].iloc[self.rows].to_numpy()
        return of_rows(table.source, self.rows).names()

    def select(self, places: np.ndarray) -> "Part":
        corrected = None if self.corrected is None else self.corrected[places]
        return replace(self, rows=self.rows[places], corrected=corrected)

    def read_by(self, preprocessor: Preprocessor) -> "Part":
        """The same rows, as a preprocessor reads them that looks for more words."""
        return self if preprocessor is self.preprocessor else replace(self, preprocessor=preprocessor, table_cells=None)

    def batches(self) -> Iterator["Part"]:
        """At least one, even of no rows."""
        if len(self) <= BATCH_ROWS:
            yield self
        else:
            yield from map(self.select, np.array_split(np.arange(len(self)), len(self) // BATCH_ROWS + 1))

    def arrays(self) -> Rows:
        return Rows(self.x, self.y, self.weights, self.groups)

    def keep_cases(self, most: int, seed: int) -> "Part":
        """At most `most` rows. The rarer class may fill half of them, and the weights make up for the rows left out."""
        if len(self) <= most:
            return self
        random = np.random.default_rng(seed)
        rare, common = sorted((np.flatnonzero(self.y == label) for label in (1, 0)), key=len)
        rare = random.choice(rare, min(len(rare), most // 2), replace=False)
        kept = self.select(np.sort(np.r_[rare, random.choice(common, most - len(rare), replace=False)]))
        factors = np.bincount(self.y, self.weights)[kept.y] / np.bincount(kept.y, kept.weights)[kept.y]
        return replace(kept, corrected=kept.weights * factors)

    def sample(self, most: int, seed: int) -> "Part":
        """At most `most` rows, in which both classes keep their share; or `keep_cases`, if cases weigh far less."""
        if len(self) <= most:
            return self
        cases = self.y == 1
        if 0 < cases.mean() < 0.5 and 2 * self.weights[cases].mean() <= self.weights[~cases].mean():
            return self.keep_cases(most, seed)
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), self.y))
        return self.select(np.sort(order[np.linspace(0, len(self) - 1, most).astype(int)]))


@dataclass(frozen=True)
class Dataset:
    table: Table
    preprocessor: Preprocessor
    train: Part
    val: Part
    test: Part

    @classmethod
    def prepare(
        cls, table: Table, split: Split, one_hot: bool = True, missing_flags: bool = True, ordered: Collection[str] = ()
    ) -> "Dataset":
        train, people, how = table.features.iloc[split.train], table.people[split.train], table.encoding
        text = {} if table.is_labelled or not train.shape[1] else fit_uncut(train, how.encoder)
        text = text or fit_text(train, table.y[split.train], table.titles, missing_flags, how.encoder, people)
        fitted = Preprocessor.fit(
            train, one_hot, missing_flags, table.titles, how.logged, how.clipped, how.spellings, text, people, ordered
        )
        return cls(table, fitted, *(Part(table, rows, fitted) for rows in split))

    def read_by(self, preprocessor: Preprocessor) -> "Dataset":
        if preprocessor is self.preprocessor:
            return self
        return Dataset(self.table, preprocessor, *(part.read_by(preprocessor) for part in self.parts.values()))

    @property
    def parts(self) -> dict[str, Part]:
        return {"train": self.train, "val": self.val, "test": self.test}

    @property
    def training_rows(self) -> int:
        """How many the autoencoder may draw from."""
        stream = self.table.stream
        return len(self.train) if stream is None else stream.shape[0] - len(self.val) - len(self.test)

    @cached_property
    def hashes(self) -> np.ndarray:
        return self.table.row_hashes()

    @cached_property
    def warnings(self) -> list[str]:
        found = [*self.table.warnings, *short_log_warning(self.table, self.train.rows)]
        if np.average(self.train.y, weights=self.train.weights) > 0.5:
            found.append("Most rows are positive. The positive class should be the rare one: see data.positive.")
        return found

    @property
    def warnings_without_cells(self) -> list[str]:
        return without_cells(self.warnings)

    def digest(self, rows: np.ndarray | slice = slice(None)) -> str:
        return digest(self.hashes[rows], self.table.y[rows])

"""Raw rows <-> cells <-> the network's features. Fitted on training rows, and saved as JSON."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from hhsae_lightning.data.columns import CategoryColumn, Column, Feature, NumberColumn
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.reading.cells import fold, level_key, named_frame
from hhsae_lightning.reading.dates import order_of
from hhsae_lightning.reading.files import LAYOUT_HINT
from hhsae_lightning.reading.scales import Spelling
from hhsae_lightning.reading.settings import ReadSettings
from hhsae_lightning.reading.spellings import Tally, may_have_commas, settle
from hhsae_lightning.text.columns import KINDS, TextColumn, VectorColumn, WordColumn, read_text

MAX_FEATURES = 4096
CHUNK_ROWS = 8192
PLAIN = ReadSettings()
Settings = TypeVar("Settings", bound=ReadSettings)


def holds_text(column: pd.Series) -> bool:
    return types.is_string_dtype(column.dtype) or column.dtype == "category"


@dataclass(frozen=True)
class Preprocessor:
    columns: tuple[Column, ...]

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        one_hot: bool = True,
        missing_flags: bool = True,
        titles: Mapping[str, str] | None = None,
        logged: Collection[str] = (),
        clipped: Collection[str] = (),
        spellings: Mapping[str, Spelling] | None = None,
        text: Mapping[str, list[Column]] | None = None,
        people: np.ndarray | None = None,
        ordered: Collection[str] = (),
    ) -> "Preprocessor":
        """`frame` holds typed training rows: numbers, dates, times, durations and categories.

        `text` is what `fit_text` made of its other columns. `people` (rows,) says whose each row is. The
        risk is to be monotone in the `ordered` columns.
        """
        people = None if people is None or len(np.unique(people)) == len(people) else people
        columns: list[Column] = []
        made = [column for own in (text or {}).values() for column in own[1:]]
        width = sum(len(column.features) for column in made)
        for name, column in frame.items():
            title = (titles or {}).get(name, name)
            if text and name in text:
                columns.append(text[name][0])
            elif isinstance(column.dtype, types.CategoricalDtype):
                columns.append(CategoryColumn.fit(column, title, one_hot, people))
            else:
                how = missing_flags, name in logged, name in clipped, (spellings or {}).get(name, Spelling())
                columns.append(NumberColumn.fit(column, title, *how, people, fold(name) in map(fold, ordered)))
            if (width := width + len(columns[-1].features)) > MAX_FEATURES:
                raise UserError(
                    f"The first {len(columns):,} of the {frame.shape[1]:,} columns and their levels make {width:,} "
                    f"features, and the limit is {MAX_FEATURES:,}. "
                    "Leave columns out with data.drop, or set model.one_hot=false."
                )
        if not width:
            raise UserError("No column varies among the training rows, so there is nothing to learn from.")
        return cls((*columns, *made))

    @cached_property
    def features(self) -> list[Feature]:
        return [feature for column in self.columns for feature in column.features]

    @cached_property
    def owners(self) -> np.ndarray:
        """The column of each feature (n_features,)."""
        return np.repeat(np.arange(len(self.columns)), [len(column.features) for column in self.columns])

    @cached_property
    def spans(self) -> list[slice]:
        """The features of each column."""
        edges = np.searchsorted(self.owners, np.arange(len(self.columns) + 1)).tolist()
        return [slice(*edges[place : place + 2]) for place in range(len(self.columns))]

    @cached_property
    def usual(self) -> np.ndarray:
        """The cells of an ordinary row (n_columns,): medians and commonest levels."""
        extra = sum(len(places) - 1 for places in self.places if isinstance(places, list))
        return np.r_[[column.usual for column in self.columns], np.zeros(extra)]

    @cached_property
    def places(self) -> list[int | list[int]]:
        """Where each column's cell is. A vector has a list: its own cell, and then those of its coordinates."""
        places: list[int | list[int]] = []
        end = len(self.columns)
        for place, column in enumerate(self.columns):
            extra = column.axes.shape[1] if isinstance(column, VectorColumn) else None
            places.append(place if extra is None else [place, *range(end, end + extra)])
            end += extra or 0
        return places

    @cached_property
    def names(self) -> list[str]:
        """Of the user's columns. Those that are made from a text share its name."""
        return list(dict.fromkeys(column.name for column in self.columns))

    @cached_property
    def has_text(self) -> bool:
        """Whether any feature is made from free text or from a vector."""
        return any(isinstance(column, TextColumn) and column.features for column in self.columns)

    @cached_property
    def has_vectors(self) -> bool:
        return any(isinstance(column, VectorColumn) for column in self.columns)

    @cached_property
    def uncut(self) -> VectorColumn | None:
        """The vector that is the whole input, if there is one."""
        return next((column for column in self.columns if isinstance(column, VectorColumn) and column.is_uncut), None)

    def by_column(self, values: np.ndarray, features: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Sum `values` (rows, n) over each column -> (rows, n_columns). They belong to these `features` (n,)."""
        owners = self.owners[features]
        entries = np.ones(len(owners), values.dtype), (owners, np.arange(len(owners)))
        return (sparse.csr_matrix(entries, (len(self.columns), len(owners))) @ values.T).T

    def locate(self, frame: pd.DataFrame) -> list[Any]:
        """The frame's name for each column, in any letter case; None for an unused one that it lacks."""
        names = {fold(name): name for name in frame.columns} | {str(name): name for name in frame.columns}
        found = [names.get(column.name, names.get(fold(column.name))) for column in self.columns]
        missing = {c.name: c for c, name in zip(self.columns, found, strict=True) if name is None and c.features}
        if missing:
            hint = f" {LAYOUT_HINT}" if 2 * len(missing) > len(self.names) else ""
            if any(isinstance(column, VectorColumn) and not column.encoder for column in missing.values()):
                hint = " Give vectors as a column of lists, or as data.vectors=FILE.npy."
            raise UserError(f"The model needs {len(missing)} column(s) that the input lacks: {listing(missing)}.{hint}")
        return found

    def with_words(self, words: Iterable[WordColumn]) -> "Preprocessor":
        """With a column for each of the `words` that it lacks, for rules to read. Its features stay as they are."""
        known = {(column.name, column.pattern) for column in self.columns if isinstance(column, WordColumn)}
        new = {(word.name, word.pattern): word for word in words if (word.name, word.pattern) not in known}
        return Preprocessor((*self.columns, *new.values())) if new else self

    def as_trained(self, cells: np.ndarray) -> np.ndarray:
        """`cells` without those that `with_words` added, so that a row has one hash before and after a review."""
        return np.delete(cells, [at for at, c in enumerate(self.columns) if c.kind == "word" and not c.features], 1)

    def for_files(self, settings: Settings) -> Settings:
        """The settings with which to open a file, so that Stata's codes and labels come as they did in training."""
        levels = [column.name for column in self.columns if isinstance(column, CategoryColumn)]
        numbers = [c.name for c in self.columns if not isinstance(c, CategoryColumn | TextColumn)]
        is_headed = not all(re.fullmatch(r"column\d+", name) for name in self.names)  # a header may be all numbers
        header = True if settings.header is None and is_headed else settings.header
        return replace(settings, categorical=levels, numeric=numbers, header=header)

    def read(self, frame: Any, settings: ReadSettings = PLAIN, tallies: dict[int, Tally] | None = None) -> np.ndarray:
        """Raw rows, in pandas, Polars or Arrow -> cells (rows, n_columns). Each column's kind is the fitted one.

        The batches of one file share `tallies`, an empty dict at first, so that all are read in one spelling.
        """
        frame = frame if isinstance(frame, pd.DataFrame) else named_frame(frame)
        found = zip(self.locate(frame), self.spans, strict=True)
        given = {place: frame[name] for place, (name, span) in enumerate(found) if span.stop > span.start}
        texts = {
            c.name: given.pop(at) for at, c in enumerate(self.columns) if at in given and isinstance(c, TextColumn)
        }
        settled = self.settled(given, settings, {} if tallies is None else tallies)
        cells = np.empty((len(frame), len(self.usual)), order="F")
        for place, column in enumerate(self.columns):
            cells[:, place] = (
                column.read(given[place], settled.get(place, settings)) if place in given else column.usual
            )
        read_text(self.columns, self.places, texts, cells)
        return cells

    def settled(
        self, given: dict[int, pd.Series], settings: ReadSettings, tallies: dict[int, Tally]
    ) -> dict[int, ReadSettings]:
        """Settings of their own for the columns of text whose cells decide on a decimal mark or an order of dates."""
        texts = {place: c for place, c in enumerate(self.columns) if isinstance(c, NumberColumn) and place in given}
        texts = {place: column for place, column in texts.items() if holds_text(given[place])}
        numbers = {place: column for place, column in texts.items() if column.kind == "number"}
        expected = {place: settings.mark or column.decimal or "point" for place, column in numbers.items()}
        has_commas = any(tally.counts["comma"] for tally in tallies.values()) or any(
            expected[place] == "comma" or may_have_commas(given[place]) for place in numbers
        )
        for place, column in texts.items():
            tally = tallies.setdefault(place, Tally())
            if place in numbers and has_commas:
                tally.count_numbers(given[place], column.unit)
            elif place in numbers:
                tally.glance(given[place])
            elif column.kind == "date":
                form = settings.date_format or column.date_format
                tally.count_dates(given[place], year_is_last=form is not None)
                if order := order_of(form) if form else tally.used or tally.shown():
                    expected[place] = order

        pooled = {spelling: Tally() for spelling in expected.values()}
        for place, spelling in expected.items():
            pooled[spelling].include(tallies[place])
        settled, lenient = {}, set(map(level_key, settings.numeric))
        for place, spelling in expected.items():
            column, tally, key = texts[place], tallies[place], "decimal" if place in numbers else "date_format"
            is_lenient = column.lenient or level_key(column.name) in lenient
            # A setting may be meant for this column alone, so then its neighbours have no say.
            alike = None if getattr(settings, key) else pooled[spelling]
            found = settle(column.name, tally, spelling, is_lenient, alike, single_row=len(given[place]) == 1)
            if found != spelling or (tally.shown() and not getattr(settings, key) and not getattr(column, key)):
                changes: dict[str, Any] = {key: found}
                settled[place] = replace(settings, **changes)
        return settled

    def expand(self, cells: np.ndarray) -> np.ndarray:
        """Cells -> features (rows, n_features), float32."""
        x = np.empty((len(cells), len(self.features)), np.float32)
        for start in range(0, len(cells), CHUNK_ROWS):
            part = cells[start : start + CHUNK_ROWS]
            block = np.empty((len(self.features), len(part)), np.float32)
            for place, column, span in zip(self.places, self.columns, self.spans, strict=True):
                column.expand(part[:, place], block[span])
            x[start : start + CHUNK_ROWS] = block.T
        return x

    def chunks(self, frame: pd.DataFrame, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The features of some rows of `frame`, a few million cells at a time."""
        size = 8_000_000 // len(self.features)
        for start in range(0, len(rows), size):
            yield self.expand(self.read(frame.iloc[rows[start : start + size]]))

    def transform(self, frame: pd.DataFrame, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(len(frame)) if rows is None else rows
        x, start = np.empty((len(rows), len(self.features)), np.float32), 0
        for chunk in self.chunks(frame, rows):
            x[start : start + len(chunk)] = chunk
            start += len(chunk)
        return x

    def snap(self, x: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Features -> the nearest legal cells. `random` picks pooled levels, and gaps that have no flag."""
        parts = [column.snap(x[:, span].T, random) for column, span in zip(self.columns, self.spans, strict=True)]
        return np.stack(parts).T

    def write(self, cells: np.ndarray) -> pd.DataFrame:
        """Cells -> rows in the user's columns, types and levels."""
        return pd.DataFrame({column.name: column.write(cells[:, i]) for i, column in enumerate(self.columns)})

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(column) for column in self.columns]

    @classmethod
    def from_json(cls, records: list[dict[str, Any]]) -> "Preprocessor":
        def column(record: dict[str, Any]) -> Column:
            fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
            return {"category": CategoryColumn, **KINDS}.get(record["kind"], NumberColumn)(**fields)

        return cls(tuple(map(column, records)))

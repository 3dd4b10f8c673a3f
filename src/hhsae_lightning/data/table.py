"""A typed table with its label and the columns that only steer the split."""

import hashlib
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from hhsae_lightning.data.episodes import come_in_runs, episodes
from hhsae_lightning.data.people import FEWEST_IDS, PERSON_ID, people_of, snake_case
from hhsae_lightning.errors import UserError
from hhsae_lightning.logs.recipe import History
from hhsae_lightning.reading.cells import as_levels, fold, id_text
from hhsae_lightning.reading.files import find_column
from hhsae_lightning.reading.inference import infer
from hhsae_lightning.reading.labels import NO_LABEL, Label
from hhsae_lightning.reading.numerals import file_decimal
from hhsae_lightning.reading.scales import Scale, Spelling
from hhsae_lightning.reading.settings import ReadSettings
from hhsae_lightning.text.vectors import VectorFile

TRAIN, VAL, TEST = 0, 1, 2
SIMULATED = "SIMULATED data: these numbers say nothing about the real world."
Record = TypeVar("Record", "Provenance", "Holdout", "Labelling", "Table")


@dataclass(frozen=True)
class Provenance:
    """Where the rows of a table came from. Each array is (rows,)."""

    places: np.ndarray  # in the source, from 0
    lines: np.ndarray | None = None  # the row in its file, as a spreadsheet numbers it; None where there is no file
    files: np.ndarray | None = None  # the name of that file, in a table of several parts
    digest: str = ""  # of the source, and so the same for every seed's draw from it
    weight: str | None = None  # the column that the table's weights came from
    # The size of the source, whatever was sampled or left out since. Its columns include the label and the roles.
    rows: int | None = None
    cases: int | None = None
    columns: int | None = None

    def names(self) -> np.ndarray:
        """The row in the file, as `part.csv:17` if there are several; or else the place."""
        if self.lines is None:
            return self.places
        return self.lines if self.files is None else self.files + ":" + self.lines.astype(str).astype(object)


@dataclass(frozen=True)
class Holdout:
    """What steers the split, besides a table's `group` and `time`. Each array is (rows,)."""

    assigned: np.ndarray | None = None  # the split that the user chose: TRAIN, VAL or TEST
    is_transfer: bool = False  # the test rows are those of another domain
    blocks: np.ndarray | None = None  # the groups, joined wherever they share an id, a copy or a run of cases
    ids: tuple[str, ...] = ()  # other columns that say whose row it is


@dataclass(frozen=True)
class Labelling:
    """What is known of the rows besides 1 and 0. Each array is (rows,)."""

    unknown: np.ndarray | None = None  # rows with no label, which stand in as the background. Their `y` is 0.
    expected_share: float | None = None  # of cases among all rows, if the user knows it
    names: np.ndarray | None = None  # of a case's kind, from its class or an answer; None in other rows
    mistakes: np.ndarray | None = None  # which mistake of a model each case is
    rounds: np.ndarray | None = None  # in which a row was asked about, from 1; 0 for most
    last_round: str = ""  # what that brought, as a sentence

    @property
    def is_partial(self) -> bool:
        return self.unknown is not None

    @property
    def only_ranks(self) -> bool:
        """Whether nothing says how common cases are, so that a risk has no level."""
        return self.is_partial and self.expected_share is None


@dataclass(frozen=True)
class Encoding:
    """How the columns become features, where their types do not say it."""

    spellings: dict[str, Spelling] = field(default_factory=dict)  # how the file typed its numbers and dates
    logged: tuple[str, ...] = ()  # columns that take log1p
    clipped: tuple[str, ...] = ()  # columns cut at their 0.1 and 99.9 percentiles
    encoder: str | None = None  # gives the columns of free text their meaning


def of_rows(record: Record, rows: np.ndarray) -> Record:
    """`record` with only those `rows` in each of its arrays."""
    arrays = {own.name: value for own in fields(record) if isinstance(value := getattr(record, own.name), np.ndarray)}
    return replace(record, **{name: value[rows] for name, value in arrays.items()})


def joined(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The `groups` (rows,), joined wherever they share one of `codes` (rows,) other than -1, and numbered from 0."""
    rows, start = np.flatnonzero(codes >= 0), groups.max() + 1
    size = start + codes.max() + 1
    links = sparse.coo_matrix((np.ones(len(rows), bool), (groups[rows], start + codes[rows])), (size, size))
    return pd.factorize(sparse.csgraph.connected_components(links, directed=False)[1][groups])[0]


@dataclass(frozen=True)
class Table:
    """What a `DataModule` reads. Only the first five fields are needed; users' own modules pass the others by name."""

    name: str
    features: pd.DataFrame  # numbers, dates, times, durations and categories
    y: np.ndarray  # (rows,), 1 for the rare event
    label: Label
    hidden: pd.DataFrame  # columns that the model never sees; the next three name some of them
    id: str | None = None
    group: str | None = None
    time: str | None = None
    weights: np.ndarray | None = None  # (rows,): how many rows each one stands for; None for one each
    simulated: bool = False
    titles: dict[str, str] = field(default_factory=dict)  # readable names, with units
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    flow: pd.DataFrame | None = None  # how a cohort was selected
    history: History | None = None  # how its joined and made columns came about
    provenance: Provenance | None = None  # None while each row is at its place in the source
    protected: list[str] = field(default_factory=list)  # hidden columns, for whose groups errors are reported
    shown: list[str] = field(default_factory=list)  # hidden columns of text, which name the atoms
    stream: VectorFile | None = None  # where the table is a sample of vectors: all of them, to train on
    labelling: Labelling = Labelling()
    holdout: Holdout = Holdout()
    encoding: Encoding = Encoding()

    @classmethod
    def from_cells(
        cls, name: str, raw: pd.DataFrame, y: np.ndarray, label: Label, hidden: pd.DataFrame, settings: ReadSettings
    ) -> "Table":
        """Type the columns of `raw`, which is emptied on the way so that the table is not held twice."""
        mark = settings.decimal or file_decimal([raw[column] for column in raw if column not in settings.categorical])
        typed = {}
        for column in list(raw):
            typed[column] = infer(raw[column], replace(settings, decimal=mark))
            raw[column] = False  # pandas is slow to pop from a wide frame
        features = pd.DataFrame({column: found.values for column, found in typed.items()}, raw.index, copy=False)
        return cls(
            name, features, y, label, hidden,
            notes=tuple(found.note for found in typed.values() if found.note),
            warnings=tuple(found.warning for found in typed.values() if found.warning),
            encoding=Encoding({column: found.spelling for column, found in typed.items() if found.spelling}),
        )  # fmt: skip

    def take(self, rows: np.ndarray) -> "Table":
        return replace(
            of_rows(self, rows),
            features=self.features.iloc[rows].reset_index(drop=True),
            hidden=self.hidden.iloc[rows].reset_index(drop=True),
            provenance=of_rows(self.source, rows),
            holdout=of_rows(self.holdout, rows),
            labelling=of_rows(self.labelling, rows),
        )

    @property
    def is_labelled(self) -> bool:
        return self.label != NO_LABEL

    @property
    def source(self) -> Provenance:
        rows, columns = len(self.y), self.features.shape[1] + self.hidden.shape[1] + 1
        return self.provenance or Provenance(np.arange(rows), rows=rows, cases=int(self.y.sum()), columns=columns)

    def with_digest(self) -> "Table":
        origin = "simulated" if self.simulated else digest(self.row_hashes(), self.y)
        return replace(self, provenance=replace(self.source, digest=origin))

    def hiding(self, name: str, setting: str) -> "Table":
        """The table with one more column in `hidden`, as text. `setting` is what named it, for messages."""
        if fold(name) == fold(self.label.name):
            raise UserError(f"{setting} names the label {self.label.name!r}. Name another column.")
        name = find_column(dict.fromkeys([*self.hidden, *self.features]), name, setting)
        if name not in self.features:
            return self
        hidden = self.hidden.assign(**{name: id_text(self.features[name])})
        warnings = tuple(warning for warning in self.warnings if getattr(warning, "column", None) != name)
        return replace(self, features=self.features.drop(columns=name), hidden=hidden, warnings=warnings)

    def leaving_out(self, name: str, reason: str) -> "Table":
        return self.hiding(name, "").noted(f"Column {name!r} {reason}, and is left out.")

    def held_together(self, blocks: np.ndarray, note: str) -> "Table":
        return replace(self, holdout=replace(self.holdout, blocks=blocks)).noted(note)

    def hidden_column(self, name: str, setting: str) -> pd.Series:
        """A column of `hidden`, in any letter case."""
        return self.hidden[find_column(self.hidden, name, setting)]

    def noted(self, note: str) -> "Table":
        return replace(self, notes=(*self.notes, note))

    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def is_split_by_chance(self) -> bool:
        return self.time is None and self.holdout.assigned is None

    def groups(self) -> np.ndarray:
        """A number (rows,) from 0, shared by the rows that stay in one split."""
        return self.own_groups() if self.holdout.blocks is None else pd.factorize(self.holdout.blocks)[0]

    def own_groups(self) -> np.ndarray:
        """A number (rows,) for each value of `group`. A row with none is a group of its own."""
        alone = np.arange(len(self.y))
        if self.group is None:
            return alone
        codes = pd.factorize(self.hidden[self.group])[0]
        return pd.factorize(np.where(codes < 0, len(codes) + alone, codes))[0]

    @property
    def own_clock(self) -> bool:
        return self.history is not None and self.history.own_clock

    def moments(self) -> np.ndarray:
        """The time (rows,) since the first row, in the steps of the table's history."""
        assert self.history is not None and self.history.time is not None
        cells = Scale.of(times := self.hidden[self.time], "").read(times)
        return np.round((cells - cells.min()) * self.history.time.steps)

    def has_full_history(self) -> np.ndarray:
        """Whether the log reaches as far back from each row (rows,) as the made columns look."""
        if self.history is None or not self.history.entities or self.own_clock:
            return np.ones(len(self.y), bool)
        return self.moments() >= self.history.needed

    @cached_property
    def entities(self) -> dict[str, np.ndarray]:
        """For each of a log's entities, a number (rows,) that says whose the row is; -1 at a gap."""
        own = {fold(name): name for name in self.hidden}
        names = [entity.name for entity in self.history.entities if fold(entity.name) in own] if self.history else []
        return {name: as_levels(self.hidden[own[fold(name)]])[0] for name in names}

    @cached_property
    def units(self) -> np.ndarray:
        """A number (rows,) that is shared by rows which are one piece of evidence: a group, or else an episode."""
        groups = self.groups()
        if self.time is None or len(self.y) == 0 or self.own_groups().max() + 1 < len(groups):
            return groups
        times, entities = pd.factorize(self.hidden[self.time], sort=True)[0], list(self.entities.values())
        # A log with no entities may be that of one machine. Among tied times, the order of the rows shows nothing.
        one = np.zeros(len(times), int)
        if not entities and times.max() > 0.9 * len(times) and come_in_runs(self.y[np.argsort(times)], one):
            entities = [one]
        if not entities:
            return groups
        numbers = episodes(entities, times, self.y, self.row_weights())
        return numbers if self.holdout.blocks is None else joined(numbers, groups)

    @cached_property
    def people(self) -> np.ndarray:
        """A number (rows,) that says whose the row is. A customer goes before a terminal, though there are fewer."""
        names = [name for name in (self.group, *self.holdout.ids) if name is not None]
        ids = {name: pd.factorize((self.hidden if name in self.hidden else self.features)[name])[0] for name in names}
        ids = {name: codes for name, codes in (ids | self.entities).items() if codes.max() + 1 < (codes >= 0).sum()}
        persons = [codes for name, codes in ids.items() if PERSON_ID.fullmatch(snake_case(name))]
        return people_of(persons if any(own.max() >= FEWEST_IDS for own in persons) else [*ids.values()], len(self.y))

    def row_hashes(self) -> np.ndarray:
        return pd.util.hash_pandas_object(self.features, index=False).to_numpy()


def digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]

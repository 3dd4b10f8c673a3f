"""Settings that every data set shares. Each domain adds its own, in its own file."""

from dataclasses import dataclass, field
from typing import Any

from hhsae_lightning.errors import UserError, check_range
from hhsae_lightning.reading.outcomes import CaseRule
from hhsae_lightning.reading.settings import ReadSettings


@dataclass(frozen=True)
class DataSettings(ReadSettings):
    kind: str = "table"  # the file in data/domains that reads it
    name: str | None = None  # for tables and reports; by default the file's or the domain's
    val_share: float = 0.2
    test_share: float = 0.2  # 0 for a final model; unused in a transfer
    split_seed: int | None = None  # None follows `seed`
    max_rows: int | None = None  # a random sample of this many
    prevalence: float | None = None  # drop positives at random, down to this share

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "data.", "val_share prevalence", 0, 1, above=True)
        check_range(self, "data.", "test_share", 0, 1)
        check_range(self, "data.", "max_rows", 1)
        check_range(self, "data.", "split_seed", 0)
        if self.val_share + self.test_share >= 1:
            raise UserError("data.val_share and data.test_share leave no rows to train on. Lower them.")


@dataclass(frozen=True)
class TransferSettings(DataSettings):
    source: Any = None  # the domain, or a list of them, to train on; by default all but the target
    target: Any = None  # the domain, or a list of them, to test on


@dataclass(frozen=True)
class TableSettings(TransferSettings):
    path: str | None = None  # a file, or a folder or pattern of parts
    label: str | None = None  # with none, the autoencoder is trained alone
    positive: Any = None  # by default 1, true or yes; or a list of classes, whose names the kinds then get
    negative: Any = None  # the ordinary class, or a list of them; every other class is then a kind of case
    prediction: str | None = None  # a column with a model's classes; its mistakes are then the cases
    answers: list[str] = field(default_factory=list)  # the files of task=search, filled in, oldest first
    expected_share: float | None = None  # of cases among all rows, where most rows have no label
    drop: list[str] = field(default_factory=list)
    id: str | None = None
    group: str | None = None  # rows that share a value stay in one split
    time: str | None = None  # train on the earliest rows, test on the latest
    domain: str | None = None  # the column that `source` and `target` are values of
    test_from: str | None = None  # rows whose `time` is this or later are the test rows
    split: str | None = None  # a column that says train, val or test
    weight: str | None = None  # a column that says how many rows each one stands for
    max_others: int | None = None  # keep every case and this many other rows; None does so only for a huge table
    entities: list[str] = field(default_factory=list)  # of a log, such as its customers: each gets history columns
    windows: list[str] = field(default_factory=list)  # such as [1d,7d,30d]; by default they follow the log's span
    label_delay: str | None = None  # how old a row is when its label is known; None keeps labels out of the history
    tracked: list[str] = field(default_factory=list)  # the columns whose history is made; by default those that vary
    tables: dict[str, Any] = field(default_factory=dict)  # related tables by name, each with a path and a key
    text: list[str] = field(default_factory=list)  # columns of free text, besides those that are found to be
    encoder: str | None = None  # adds the meaning of the text: a model of sentence-transformers, by name or folder
    vectors: str | None = None  # a .npy file with a row for each row of the table, or with no table at all
    show: list[str] = field(default_factory=list)  # columns of text that are only shown, and name the atoms
    trust: list[str] = field(default_factory=list)  # columns that nearly give the label away, and are known in time
    protected: list[str] = field(default_factory=list)  # never a feature; errors are reported for each of their groups
    time_zone: str | None = None  # of times that state none, such as Europe/Paris

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vectors is None and str(self.path).lower().endswith(".npy"):
            vars(self).update(vectors=self.path, path=None)
        check_range(self, "data.", "max_others", 1)
        check_range(self, "data.", "expected_share", 0, 0.5, above=True)
        if self.positive is not None and self.negative is not None:
            raise UserError("data.positive and data.negative each say which rows are cases. Keep one of them.")
        if self.label_delay is not None and (CaseRule.of(self) or self.answers):
            raise UserError("data.label_delay needs a label with one rare value, and no data.answers or prediction.")
        if self.vectors is not None and self.entities:
            raise UserError("A log's rows are put in order of time, so give its vectors as a column of lists.")
        if self.domain is None and (self.source is not None or self.target is not None):
            raise UserError("data.source and data.target need data.domain=COLUMN, the column that holds them.")
        if self.test_from is not None and self.time is None:
            raise UserError("data.test_from needs data.time=COLUMN, the column that it cuts.")
        if self.time is None and (self.entities or self.windows or self.label_delay is not None):
            raise UserError("A history needs data.time=COLUMN, the column that puts the rows in order.")
        if not self.entities and (self.tracked or self.label_delay is not None or (self.windows and not self.tables)):
            raise UserError("A history needs data.entities=[COLUMN], the column that says whose row each one is.")
        chosen = [f"data.{name}" for name in ("domain", "test_from", "split") if getattr(self, name) is not None]
        if len(chosen) > 1:
            raise UserError(f"{' and '.join(chosen)} each choose the test rows. Keep one of them.")

"""`data=table`: the user's own file, folder of parts, or data frame."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.data.module import DataModule
from hhsae_lightning.data.settings import TableSettings, TransferSettings
from hhsae_lightning.data.table import Provenance, Table
from hhsae_lightning.data.transfer import as_cut, as_marked, as_transfer, domain_rows, listed
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading import sampling
from hhsae_lightning.reading.cells import as_levels, id_text
from hhsae_lightning.reading.files import Batch, find_column, read_parts, stated_rows
from hhsae_lightning.reading.frames import batch_rows, named_frame
from hhsae_lightning.reading.inference import Typed, infer, read_weights
from hhsae_lightning.reading.labels import check_first_labels, label_key, read_label, totals_rows
from hhsae_lightning.reading.notices import quote
from hhsae_lightning.reading.scales import Scale
from hhsae_lightning.reading.values import Spelling

__all__ = ["TableDataModule", "TableSettings", "TransferSettings", "as_transfer"]

ROLES = ("id", "group", "time", "domain", "split", "weight")


def with_exact_names(settings: TableSettings, names: list[str]) -> TableSettings:
    changes: dict = {}
    for role in ("label", *ROLES):
        if (wanted := getattr(settings, role)) is not None:
            changes[role] = find_column(names, wanted, f"data.{role}")
    for role in ("drop", "categorical", "numeric"):
        changes[role] = [find_column(names, name, f"data.{role}") for name in listed(getattr(settings, role))]
    for role in ROLES:
        if changes.get(role) == changes["label"]:
            raise UserError(f"The label {changes['label']!r} cannot also be data.{role}.")
    return replace(settings, **changes)


def strata_of(rows: pd.DataFrame, settings: TableSettings) -> np.ndarray:
    """Which rows are sampled together, if the table is too large to keep whole -> (rows,)."""

    def stratum(value: str) -> int:
        if label_key(value) == label_key(1 if settings.positive is None else settings.positive):
            return sampling.CASE
        return sampling.OTHER if settings.positive is not None or label_key(value) == "0" else sampling.ODD

    codes, values = as_levels(rows[settings.label])
    strata = np.array([*map(stratum, values), sampling.ODD])[codes]
    if settings.domain is None:
        return strata
    source, target = domain_rows(rows[settings.domain], settings)
    return np.where(target, strata + sampling.TARGET, np.where(source, strata, sampling.ODD))


def read_times(column: pd.Series, settings: TableSettings) -> Typed:
    times = infer(column, replace(settings, categorical=[], numeric=[column.name]))
    if (unread := times.values.isna()).any():
        raise UserError(
            f"data.time={column.name} needs a date or a number in every row, but {unread.sum():,} rows "
            f"have neither, such as {quote(column[unread].unique())}. Correct them, or split another way."
        )
    return times


def from_on(times: pd.Series, spelling: Spelling | None, test_from: object) -> np.ndarray:
    """Which `times` are at or after `test_from` -> (rows,). It may be typed as in the file."""
    scale = replace(Scale.of(times, ""), date_format=spelling.date_format if spelling else None)
    try:
        [start] = scale.read(pd.Series([test_from], dtype=object))
    except UserError:
        wanted = "date, such as 2024-07-01" if scale.kind == "date" else scale.kind
        raise UserError(f"data.test_from={test_from} must be a {wanted}, as data.time={times.name} is.") from None
    return scale.read(times) >= start


class TableDataModule(DataModule):
    Settings = TableSettings
    settings: TableSettings
    derived: tuple[str, ...] = ()  # columns that `edit` adds, and the model must not see

    def read(self) -> Table:
        batches = self.batches()
        first, *second = islice(batches, 2)
        settings = with_exact_names(self.settings, list(first.rows.columns))  # fails before the long read
        if second and type(self).edit is TableDataModule.edit:  # another `edit` may yet recode the label
            check_first_labels(first.rows[settings.label].iloc[:-1], settings.positive)  # a part may end in totals
        (raw, facts), seen = sampling.collect(
            chain([first], second, batches),
            lambda rows: strata_of(rows, settings),
            settings.max_others,
            transfer=settings.domain is not None,
            stated=0 if settings.path is None else stated_rows(settings.path),
        )
        notes = [note] if (note := sampling.describe(facts, seen)) else []
        warnings = []
        if totals := totals_rows(raw, str(settings.label), facts["file"].to_numpy()):
            lines = ", ".join(str(line) for line in facts["line"].iloc[totals[:5]])
            warnings.append(f"The last row (line {lines}) looks like a row of totals, and is left out.")
            raw = raw.drop(index=totals)
        raw = self.edit(raw)
        y, label = read_label(raw.pop(settings.label), settings.positive)
        facts = facts.loc[raw.index]
        if (y < 0).any():
            notes.append(f"{facts['weight'][y < 0].sum():,.0f} rows have no label and are left out.")
            raw, facts, y = raw[y >= 0], facts[y >= 0], y[y >= 0]
        raw = raw.reset_index(drop=True)

        weights = facts["weight"].to_numpy()
        if settings.weight is not None:
            weights = weights * read_weights(raw[settings.weight], settings)
        times = None if settings.time is None else read_times(raw[settings.time], settings)
        aside = {getattr(settings, role) for role in ROLES} | {*settings.drop, *self.derived}
        hidden = pd.DataFrame({name: id_text(raw.pop(name)) for name in list(raw) if name in aside}, raw.index)
        if times is not None:
            hidden[settings.time] = times.values
        table = Table.from_cells(self.table_name(), raw, y, label, hidden, settings)
        table = replace(
            table,
            id=settings.id,
            group=settings.group,
            time=settings.time,
            notes=(*notes, *table.notes),
            warnings=(*warnings, *table.warnings),
            weights=None if (weights == 1).all() else weights,
            provenance=Provenance(
                facts["place"].to_numpy(),
                None if settings.path is None else facts["line"].to_numpy(),
                facts["file"].to_numpy() if first.file else None,
            ),
        )
        if unweighted := int((weights == 0).sum()):
            table = table.take(np.flatnonzero(weights)).noted(f"{unweighted:,} rows have weight 0 and are left out.")
        if settings.domain is not None:
            return as_transfer(table, settings.domain, settings)
        if times is not None and settings.test_from is not None:
            late = from_on(table.hidden[settings.time], times.spelling, settings.test_from)
            return as_cut(table, late, settings.test_from)
        return table if settings.split is None else as_marked(table, settings.split)

    def batches(self) -> Iterator[Batch]:
        settings, frame = self.settings, self.frame
        if frame is not None and (settings.path is not None or settings.label is None):
            raise UserError("With frame=, give label=COLUMN and no path.")
        if frame is not None:
            rows = named_frame(frame)
            size = batch_rows(rows.shape[1])
            return (Batch(rows.iloc[start : start + size]) for start in range(0, max(len(rows), 1), size))
        if settings.path is None or settings.label is None:
            raise UserError(
                "Say which table to use: data.path=FILE data.label=COLUMN. "
                "Or try +experiment=ieee_zero_shot, or see --help."
            )
        return read_parts(settings.path, settings, [settings.label])

    def table_name(self) -> str:
        steps = [step.split(".")[0] for step in Path(self.settings.path or "").parts if not set(step) & set("*?")]
        return self.settings.name or next(filter(None, reversed(steps)), "table")

    def edit(self, raw: pd.DataFrame) -> pd.DataFrame:
        """A subclass's chance to change the cells before they are typed. Rows keep their index."""
        return raw

"""The user's own file, folder of parts, or data frame, as a `Table`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.data.labelled import ROLES, read_rows, set_aside, with_exact_names, with_types
from hhsae_lightning.data.screening import without_giveaways, without_ids
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.data.source import Source
from hhsae_lightning.data.splits import as_cut, as_marked, as_transfer
from hhsae_lightning.data.table import Table
from hhsae_lightning.data.vector_table import vector_table
from hhsae_lightning.errors import UserError
from hhsae_lightning.logs.making import start_history
from hhsae_lightning.reading.cells import batch_rows, id_text, named_frame
from hhsae_lightning.reading.files import Batch, read_parts
from hhsae_lightning.reading.labels import NO_LABEL, check_first_labels
from hhsae_lightning.reading.outcomes import CaseRule
from hhsae_lightning.reading.scales import Scale, Spelling
from hhsae_lightning.text.finding import added_width
from hhsae_lightning.text.vectors import VectorFile, with_vectors

OF_THE_LABEL = ("positive", "negative", "prediction", "answers", "expected_share", "label_delay", "prevalence")


def from_on(times: pd.Series, spelling: Spelling, test_from: object) -> np.ndarray:
    """Which `times` are at or after `test_from` -> (rows,). It may be typed as in the file."""
    scale = replace(Scale.of(times, ""), date_format=spelling.date_format)
    try:
        [start] = scale.read(pd.Series([test_from], dtype=object))
    except UserError:
        wanted = "date, such as 2024-07-01" if scale.kind == "date" else scale.kind
        raise UserError(f"data.test_from={test_from} must be a {wanted}, as data.time={times.name} is.") from None
    return scale.read(times) >= start


class TableSource(Source):
    Settings = TableSettings
    settings: TableSettings
    derived: tuple[str, ...] = ()  # columns that `edit` adds, and the model must not see

    def read(self) -> Table:
        settings, trained = self.settings, None
        for name in OF_THE_LABEL if settings.label is None else ():
            if getattr(settings, name) not in (None, []):
                raise UserError(f"data.{name} needs a label. Name its column with data.label=COLUMN.")
        if settings.label is None and (table := self.vectors_alone()) is not None:
            return table
        batches = with_vectors(self.batches(), settings.vectors)
        if settings.label is None:
            batches = (batch._replace(rows=batch.rows.assign(**{NO_LABEL.name: 0})) for batch in batches)
            settings, trained = replace(settings, label=NO_LABEL.name), NO_LABEL
        started = start_history(batches, settings)
        first, *second = islice(batches := started.batches, 2)
        settings = with_exact_names(settings, list(first.rows.columns))  # fails before the long read
        if second and type(self).edit is TableSource.edit:  # another `edit` may yet recode the label
            start = first.rows[settings.label].iloc[:-1]  # a part may end in totals
            check_first_labels(start, CaseRule.of(settings) or settings.positive)
        aside = [settings.label, *set_aside(settings, None)]
        added = added_width(first.rows.drop(columns=aside, errors="ignore"), settings) if second else 0
        table = started.noted_in(read_rows(chain([first], second, batches), settings, trained, self.edit, added))
        table = replace(with_types(table, settings, self.derived, first.is_text), name=self.table_name())
        if settings.domain is not None:
            return as_transfer(table, settings.domain, settings)
        if settings.time is not None and settings.test_from is not None:
            late = from_on(table.hidden[settings.time], table.encoding.spellings[settings.time], settings.test_from)
            return as_cut(table, late, settings.test_from)
        return table if settings.split is None else as_marked(table, settings.split)

    def vectors_alone(self) -> Table | None:
        """The table of a file of vectors, unless there are more features, or rows that must be held out together."""
        settings = self.settings
        if settings.vectors is None or any(getattr(settings, role) for role in ROLES if role != "id"):
            return None
        vectors, name = VectorFile(settings.vectors), settings.name or Path(settings.vectors).stem
        if settings.path is None and self.frame is None:
            if settings.show:
                raise UserError("data.show names columns of a table. Give one too, as data.path=FILE.")
            return vector_table(name, vectors)
        first = next(batches := self.batches())
        settings = with_exact_names(settings, list(first.rows.columns))
        if set(first.rows) - set_aside(settings, None):
            return None
        table = vector_table(name, vectors, (batch.rows for batch in chain([first], batches)))
        return replace(table, hidden=table.hidden.apply(id_text), id=settings.id, shown=settings.show)

    def screen(self, table: Table) -> Table:
        table = super().screen(without_ids(table, self.settings.categorical, self.settings.numeric))
        return without_giveaways(table, self.settings.trust)

    def batches(self) -> Iterator[Batch]:
        settings, frame = self.settings, self.frame
        if frame is not None and settings.path is not None:
            raise UserError("With frame=, give no path.")
        if frame is not None:
            rows = named_frame(frame)
            size = batch_rows(rows.shape[1])
            return (Batch(rows.iloc[start : start + size]) for start in range(0, max(len(rows), 1), size))
        if settings.path is None:
            raise UserError(
                "Say which table to use: data.path=FILE data.label=COLUMN. "
                "Or try +experiment=ieee_zero_shot, or see --help."
            )
        return read_parts(settings.path, settings)

    def table_name(self) -> str:
        steps = [step.split(".")[0] for step in Path(self.settings.path or "").parts if not set(step) & set("*?")]
        return self.settings.name or next(filter(None, reversed(steps)), "table")

    def edit(self, raw: pd.DataFrame) -> pd.DataFrame:
        """A subclass's chance to change the cells before they are typed. Rows keep their index."""
        return raw

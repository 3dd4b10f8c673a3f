"""The `input` of `task=check` and `task=review`: a file of newly labelled rows."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.data.table import Provenance
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.labelled import labelled_part, with_roles
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading import sampling
from hhsae_lightning.reading.cells import as_levels
from hhsae_lightning.reading.files import find_column, read_parts, stated_rows
from hhsae_lightning.reading.labels import label_key, totals_rows
from hhsae_lightning.tasks.config import Config


def read_labelled(model: Model, config: Config) -> Part:
    """Of a huge file, every case and a weighted sample of the other rows are kept, as in training."""
    if not isinstance(config.data, TableSettings):
        raise UserError(f"task={config.task} reads its rows from input=FILE. Leave out data={config.data.kind}.")
    preprocessor = model.fitted.preprocessor
    batches = read_parts(str(config.input), config.data, [column.name for column in preprocessor.columns])
    first = next(batches)

    # A missing column is named before the long read.
    preprocessor.locate(first.rows)
    settings = with_roles(model, config.data, list(first.rows.columns))
    for name in config.by if config.task == "check" else ():
        find_column(first.rows.columns, name, "by")
    positive = label_key(model.label.positive if settings.positive is None else settings.positive)

    def strata(rows: pd.DataFrame) -> np.ndarray:
        codes, values = as_levels(rows[settings.label])
        known = [sampling.CASE if label_key(value) == positive else sampling.OTHER for value in values]
        return np.array([*known, sampling.ODD])[codes]

    stated = stated_rows(str(config.input))
    (raw, facts), seen = sampling.collect(chain([first], batches), strata, settings.max_others, False, stated)
    notes = [note] if (note := sampling.describe(facts, seen)) else []
    if totals := totals_rows(raw, str(settings.label), facts["file"].to_numpy()):
        notes.append("The last row looks like a row of totals, and is left out.")
        raw, facts = raw.drop(index=totals), facts.drop(index=totals)

    part = labelled_part(model, raw, settings, facts["weight"].to_numpy())
    facts = facts.iloc[part.places]
    table = replace(
        part.table,
        notes=(*notes, *part.table.notes),
        provenance=Provenance(
            facts["place"].to_numpy(), facts["line"].to_numpy(), facts["file"].to_numpy() if first.file else None
        ),
    )
    return replace(part, table=table)

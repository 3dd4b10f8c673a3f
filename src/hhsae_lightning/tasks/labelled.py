"""The `input` of `task=check`, `ask` and `review`: a file of newly labelled rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.labelled import read_rows
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.logs.making import Judge, continue_history, warn_of
from hhsae_lightning.pipeline.labelled import as_trained, part_mismatches, with_roles
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.files import Batch, find_column, read_parts
from hhsae_lightning.reading.labels import NO_LABEL
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.text.vectors import shortened, with_vectors


def read_for(model: Model, config: Config, path: str) -> Iterator[Batch]:
    return read_parts(path, model.preprocessor.for_files(config.data))


def with_history(
    model: Model, config: Config, path: str, batches: Iterator[Batch], judge: Judge = warn_of
) -> Iterator[Batch]:
    """The `batches` of the file at `path`, with their vectors and the columns that the model joins and makes."""
    settings = replace(config.data, path=path) if isinstance(config.data, TableSettings) else TableSettings(path=path)
    earlier = None if config.history is None else read_for(model, config, config.history)
    batches = with_vectors(batches, settings.vectors)
    return continue_history(model.history, batches, earlier, settings, model.label, config.history, judge)


def read_labelled(model: Model, config: Config, judge: Judge, with_label: bool = True) -> Part:
    """Without `with_label`, every row is read, and has NO_LABEL."""
    if not isinstance(config.data, TableSettings):
        raise UserError(f"task={config.task} reads its rows from input=FILE. Leave out data={config.data.kind}.")
    preprocessor = model.preprocessor
    batches = with_history(model, config, str(config.input), read_for(model, config, str(config.input)), judge)
    settings = replace(config.data, path=str(config.input))
    if not with_label:
        batches = (batch._replace(rows=batch.rows.assign(**{NO_LABEL.name: 0})) for batch in batches)
        model, settings = replace(model, label=NO_LABEL), replace(settings, label=NO_LABEL.name, positive=None)
    first = next(batches)

    # A missing column is named before the long read.
    preprocessor.locate(first.rows)
    settings = with_roles(model, settings, list(first.rows.columns))
    for name in config.by if config.task == "check" else ():
        find_column(first.rows.columns, name, "by")
    added = len(preprocessor.usual) - len(preprocessor.names)
    part = as_trained(model, read_rows(chain([first], batches), settings, model.label, added_width=added), settings)
    judge(part_mismatches(model, part))
    return part


def rows_at(model: Model, config: Config, places: np.ndarray) -> pd.DataFrame:
    """The input's rows at `places`, in that order and under those numbers, with their cells as the file has them."""
    found, start = [], 0
    for batch in with_vectors(read_for(model, config, str(config.input)), getattr(config.data, "vectors", None)):
        rows = batch.rows.set_axis(range(start, start + len(batch.rows)))
        found.append(rows[rows.index.isin(places)])
        start += len(rows)
    return pd.concat(found).loc[places].apply(shortened)

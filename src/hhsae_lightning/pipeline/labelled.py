"""Newly labelled rows as a saved model reads them: what a review and a check measure on."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hhsae_lightning.data.columns import CategoryColumn
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.data.table import Provenance, Table
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import unclashed
from hhsae_lightning.reading.cells import as_category, as_levels, fold, id_text
from hhsae_lightning.reading.files import find_column
from hhsae_lightning.reading.inference import infer, read_weights
from hhsae_lightning.reading.labels import label_key, read_label

PLAIN = TableSettings()


def with_roles(model: Model, settings: TableSettings, names: list[str]) -> TableSettings:
    """The settings with each role's exact column. A role that they leave open is the model's, if the rows have it."""
    present = set(map(fold, names))
    if settings.label is None and fold(model.label.name) not in present:
        raise UserError(
            f"The rows have no column {model.label.name!r}, which is the model's label. "
            "Add the known outcomes, or name their column with data.label."
        )
    roles: dict = {}
    for role in ("label", "id", "group", "time", "weight"):
        trained = model.label.name if role == "label" else getattr(model, role, None)
        wanted = getattr(settings, role) or (trained if trained and fold(trained) in present else None)
        roles[role] = wanted and find_column(names, wanted, f"data.{role}")
    return replace(settings, **roles)


def read_outcomes(column: pd.Series, positive: object) -> np.ndarray:
    """As `read_label`, but new rows may all be of one class -> (rows,): 1, 0, or -1 where there is no label."""
    codes, values = as_levels(column)
    keys = set(map(label_key, values))
    if not keys:
        raise UserError(f"The label {column.name!r} is blank in every row. Rows with no label are for task=score.")
    if len(keys) == 1:
        return np.where(codes < 0, -1, int(keys == {label_key(positive)}))
    try:
        return read_label(column, positive)[0]
    except UserError as error:
        raise UserError(f"{error} Say which value is the rare event here with data.positive=VALUE.") from None


def label_notes(column: pd.Series, y: np.ndarray) -> list[str]:
    """They quote no cell."""
    notes = [f"{(y < 0).sum():,} rows have no label and are left out."] if (y < 0).any() else []
    if (others := len(set(map(label_key, as_levels(column[y == 0])[1])))) > 1:
        notes.append(f"The label has {others:,} values besides the rare one, and all of them count as no case.")
    return notes


def typed_features(model: Model, raw: pd.DataFrame, cells: np.ndarray) -> pd.DataFrame:
    """The columns that the model uses, in the types that they had in training. Levels that it never met are kept."""
    preprocessor, typed = model.fitted.preprocessor, {}
    for column, name, own in zip(preprocessor.columns, preprocessor.locate(raw), cells.T, strict=True):
        if column.features:
            typed[column.name] = as_category(raw[name]) if isinstance(column, CategoryColumn) else column.write(own)
    return pd.DataFrame(typed, raw.index)


def labelled_part(
    model: Model, frame: pd.DataFrame, settings: TableSettings = PLAIN, weights: np.ndarray | None = None
) -> Part:
    """The rows of `frame` that have a label. Its columns have unique names, and one of them is the label.

    `settings` say how it is spelled, and may name the label, its positive value, and the id, group, time and weight
    columns. `weights` (rows,) multiply the last of these. Columns that the model does not use are in `table.hidden`.
    """
    settings = with_roles(model, settings, list(frame.columns))
    y = read_outcomes(frame[settings.label], model.label.positive if settings.positive is None else settings.positive)
    notes, places = label_notes(frame[settings.label], y), np.flatnonzero(y >= 0)
    weights = np.ones(len(places)) if weights is None else weights[places]
    if settings.weight is not None:
        weights = weights * read_weights(frame[settings.weight].iloc[places], settings)
    if not weights.any():
        raise UserError("Every labelled row has weight 0.")
    places, weights = places[weights > 0], weights[weights > 0]
    raw = (frame if len(places) == len(frame) else frame.iloc[places]).reset_index(drop=True)

    preprocessor = model.fitted.preprocessor
    cells = preprocessor.read(raw, settings)
    features = typed_features(model, raw, cells)
    used = {name for name, c in zip(preprocessor.locate(raw), preprocessor.columns, strict=True) if c.features}
    hidden = raw.drop(columns=[*used - {settings.id, settings.group, settings.time}, settings.label])
    for name in {settings.id, settings.group} - {None}:
        hidden[name] = id_text(raw[name])
    if (time := settings.time) is not None:
        is_read = time in features and features[time].dtype != "category"
        hidden[time] = features[time] if is_read else read_moments(raw[time], settings)
    table = Table(
        "input", features, y[places], model.label, hidden, settings.id, settings.group, settings.time,
        simulated=model.simulated, notes=tuple(notes), weights=None if (weights == 1).all() else weights,
        provenance=Provenance(places),
    )  # fmt: skip
    return Part(table, np.arange(len(raw)), preprocessor, table_cells=cells)


def frame_part(
    model: Model, frame: pd.DataFrame, y: Any, *, time: str | None = None, groups: Any = None, sample_weight: Any = None
) -> Part:
    """For the estimators. `y`, `groups` and `sample_weight` have a value per row, and `time` names a column."""
    frame, settings = frame.reset_index(drop=True), TableSettings(time=time)
    given = [("label", "y", y), ("group", "groups", groups), ("weight", "sample_weight", sample_weight)]
    for role, name, values in given:
        if values is not None or role == "label":
            if len(values := np.ravel(values)) != len(frame):
                raise UserError(f"X has {len(frame):,} rows, but {name} has {len(values):,} values.")
            column: Any = unclashed(name, frame.columns)
            frame, settings = frame.assign(**{column: values}), replace(settings, **{role: column})
    # A model that was trained from a file calls its classes 0 and 1, whatever the file called them.
    is_coded = set(map(label_key, as_levels(frame[settings.label])[1])) <= {"0", "1"}
    if is_coded and "classes" not in model.estimator and label_key(model.label.positive) not in ("0", "1"):
        settings = replace(settings, positive="1")
    return labelled_part(model, frame, settings)


def read_moments(column: pd.Series, settings: TableSettings) -> pd.Series:
    """Dates or numbers. Unlike in training, where they decide the split, some may be missing."""
    moments = infer(column, replace(settings, categorical=[], numeric=[column.name])).values
    if moments.isna().all():
        raise UserError(f"data.time={column.name} holds no date and no number. Name a column that does.")
    return moments

"""New rows as a saved model reads them, with or without their labels, and whether it can judge them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hhsae_lightning.data.columns import CategoryColumn, NumberColumn
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.labelled import label_rows, with_arguments, with_exact_names
from hhsae_lightning.data.mismatch import FEWEST_VALUES, RowSample, column_mismatches
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.data.splits import listed
from hhsae_lightning.data.table import Table
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.logs.making import Judge, continue_history, warn_of
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.cells import GAPS, as_category, as_levels, fold, id_text
from hhsae_lightning.reading.files import Batch
from hhsae_lightning.reading.inference import infer
from hhsae_lightning.reading.labels import NO_LABEL, NoLabelError, label_key
from hhsae_lightning.text.columns import TextColumn, typed_like

PLAIN = TableSettings()


def refuse(findings: list[str]) -> None:
    if findings:
        lines = "".join(f"\n- {finding}" for finding in findings)
        raise UserError(f"The model cannot judge these rows:{lines}\nTo go on all the same, set force=True.")


def guard(force: bool) -> Judge:
    """What every way of scoring does with rows that the model cannot judge."""
    return warn_of if force else refuse


def mismatches(model: Model, sample: RowSample) -> list[str]:
    """A sentence for each column in another unit, or with a level under a new name."""
    if len(sample.cells) < FEWEST_VALUES:
        return []
    made = {one.name: one.how for one in model.history.made} if model.history else {}
    # Counts and ratios have no unit. A mean has no precision to tell a unit from a subset by, so its range must.
    skip = {name for name, how in made.items() if how not in ("last", "min", "max", "mean")}
    for column, cells in zip(model.preprocessor.columns, sample.cells.T, strict=False):
        if made.get(column.name) == "mean" and isinstance(column, NumberColumn):
            is_outside = (cells < column.low) | (cells > column.high)
            skip |= {column.name} if 2 * is_outside.sum() <= np.isfinite(cells).sum() else set()
    return column_mismatches(model.preprocessor, sample, None if model.risk is None else model.risk.logit, skip)


def part_mismatches(model: Model, part: Part) -> list[str]:
    return mismatches(model, RowSample.of(part.table.features, part.cells))


def with_roles(model: Model, settings: TableSettings, names: list[str]) -> TableSettings:
    """The settings with each role's exact column. A role that they leave open is the model's, if the rows have it."""
    present = set(map(fold, names))
    if settings.label is None and model.label == NO_LABEL:
        raise NoLabelError("The model was trained with no label.")
    if settings.label is None and fold(model.label.name) not in present:
        raise NoLabelError(
            f"The rows have no column {model.label.name!r}, which is the model's label. "
            "Add the known outcomes, or name their column with data.label."
        )
    roles: dict = {"domain": None, "source": None, "target": None, "split": None}  # they only lay out a training
    for role in ("label", "id", "group", "time", "weight"):
        trained = model.label.name if role == "label" else getattr(model, role, None)
        roles[role] = getattr(settings, role) or (trained if trained and fold(trained) in present else None)
    exact = with_exact_names(
        replace(settings, **roles, drop=[], categorical=[], numeric=[], as_written=[], text=[]), names
    )
    return replace(exact, numeric=settings.numeric)


def typed_features(model: Model, raw: pd.DataFrame, cells: np.ndarray) -> pd.DataFrame:
    """The columns that the model uses, in the types that they had in training. Levels that it never met are kept."""
    preprocessor, typed = model.preprocessor, {}
    for column, name, own in zip(preprocessor.columns, preprocessor.locate(raw), cells.T, strict=False):
        if column.features and isinstance(column, CategoryColumn):
            typed[column.name] = as_category(raw[name], gaps=column.gap_words)
        elif column.features and isinstance(column, TextColumn):
            if column.name not in typed:
                typed[column.name] = typed_like(column, raw[name])
        elif column.features:
            typed[column.name] = column.write(own)
    return pd.DataFrame(typed, raw.index)


def as_trained(model: Model, table: Table, settings: TableSettings) -> Part:
    """The untyped `table` as the model reads it. Columns that the model does not use are in `table.hidden`."""
    raw = table.features
    preprocessor = model.preprocessor
    cells = preprocessor.read(raw, settings)
    features = typed_features(model, raw, cells)
    used = {name for name, c in zip(preprocessor.locate(raw), preprocessor.columns, strict=True) if c.features}
    hidden = raw.drop(columns=list(used - {settings.id, settings.group, settings.time}))
    for name in {settings.id, settings.group} - {None}:
        hidden[name] = id_text(raw[name], GAPS if name == settings.group else None)
    if (time := settings.time) is not None:
        is_read = time in features and features[time].dtype != "category"
        hidden[time] = features[time] if is_read else read_moments(raw[time], settings)
    # A check has no list of warnings about its table, so these join the notes.
    notes = (*table.notes, *table.warnings)
    if model.weight is not None and settings.weight is None:
        notes += (f"Training weighted its rows by {model.weight!r}. These have no such column, so each counts once.",)
    protected = [name for name in hidden if fold(name) in map(fold, model.protected)]
    if len(protected) < len(model.protected):
        notes += (f"The rows lack some of the protected columns, which are {listing(model.protected)}.",)
    table = replace(table, protected=protected)
    table = replace(table, name="input", features=features, hidden=hidden, simulated=model.simulated, notes=notes)
    return Part(replace(table, history=model.history), np.arange(len(raw)), preprocessor, table_cells=cells)


def labelled_part(model: Model, frame: pd.DataFrame, settings: TableSettings = PLAIN) -> Part:
    """The rows of `frame` that have a label. Its columns have unique names, and one of them is the label.

    `settings` say how it is spelled, and may name the label, its positive value, and the id, group, time and weight
    columns.
    """
    settings = with_roles(model, settings, list(frame.columns))
    return as_trained(model, label_rows(frame, settings, model.label), settings)


def frame_part(
    model: Model, frame: pd.DataFrame, y: Any, *, time: str | None = None, groups: Any = None, sample_weight: Any = None
) -> Part:
    """For the estimators. `y`, `groups` and `sample_weight` have a value per row, and `time` names a column."""
    frame, settings = with_arguments(frame, TableSettings(time=time), y, groups, sample_weight)
    return labelled_part(model, frame, with_coding(model, frame, settings))


def unlabelled_part(model: Model, frame: pd.DataFrame, time: str | None, groups: Any, sample_weight: Any) -> Part:
    """As `frame_part`, for all rows, with NO_LABEL."""
    frame, settings = with_arguments(frame, TableSettings(time=time), np.zeros(len(frame)), groups, sample_weight)
    return labelled_part(replace(model, label=NO_LABEL), frame, settings)


def with_made_columns(
    model: Model, frame: pd.DataFrame, y: Any, earlier: pd.DataFrame | None, settings: TableSettings, judge: Judge
) -> pd.DataFrame:
    """For the estimators: `frame` with the columns that the model joins and makes. `y` is its labels, or None."""
    rows = frame
    if y is not None:
        rows, settings = with_arguments(frame, settings, y, None, None)
        settings = with_coding(model, rows, settings)
    before = None if earlier is None else [Batch(earlier)]
    [batch] = continue_history(model.history, [Batch(rows)], before, settings, model.label, judge=judge)
    return batch.rows.drop(columns=listed(settings.label)).set_axis(frame.index)


def with_coding(model: Model, frame: pd.DataFrame, settings: TableSettings) -> TableSettings:
    """A model that was trained from a file calls its classes 0 and 1, whatever the file called them."""
    is_coded = set(map(label_key, as_levels(frame[settings.label])[1])) <= {"0", "1"}
    has_words = label_key(model.label.positive) not in ("0", "1") and "classes" not in model.estimator
    if is_coded and (has_words or (model.label.rule and not model.label.rule["prediction"])):
        return replace(settings, positive="1")
    return settings


def read_moments(column: pd.Series, settings: TableSettings) -> pd.Series:
    """Dates or numbers. Unlike in training, where they decide the split, some may be missing."""
    moments = infer(column, replace(settings, categorical=[], numeric=[column.name])).values
    if moments.isna().all():
        raise UserError(f"data.time={column.name} holds no date and no number. Name a column that does.")
    return moments

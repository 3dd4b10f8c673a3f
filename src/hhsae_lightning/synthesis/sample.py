"""Synthetic cases and what-ifs from a fitted model, in the user's own columns, types and spellings."""

import datetime
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from hhsae_lightning.data.columns import CategoryColumn, Column, NumberColumn
from hhsae_lightning.data.preprocessor import PLAIN, Preprocessor
from hhsae_lightning.discovery.evidence import module_column
from hhsae_lightning.discovery.kinds import NONE
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import unclashed
from hhsae_lightning.reading.cells import as_levels, fold, level_key, spell
from hhsae_lightning.reading.files import find_column
from hhsae_lightning.reading.labels import NoLabelError, read_outcomes
from hhsae_lightning.synthesis.relations.base import differs
from hhsae_lightning.synthesis.relations.wording import Wording
from hhsae_lightning.synthesis.settings import Knobs, SynthesisSettings
from hhsae_lightning.synthesis.steering import Steering
from hhsae_lightning.text.columns import TextColumn, refuse_vectors


def label_column(model: Model, frame: pd.DataFrame, name: str | None = None) -> pd.Series | None:
    """The column `name` of some carriers; or else the model's label, if they have it."""
    if name is not None:
        return frame[find_column(frame.columns, name, "data.label")]
    name = unclashed(model.label.name, pd.Index([column.name for column in model.preprocessor.columns]))
    return next((column for title, column in frame.items() if fold(title) == fold(name)), None)


def known_cases(model: Model, labels: pd.Series | None, positive: object = None) -> np.ndarray | None:
    """1 for each carrier whose label says that it is a case, and 0 for the others -> (rows,)."""
    if labels is None or not as_levels(labels)[1]:  # a label that is blank throughout is none
        return None
    try:
        return read_outcomes(labels, model.label, positive).clip(0)
    except NoLabelError as error:
        raise UserError(f"The carriers' label cannot be read. {error} Or leave that column out.") from None


def steering(
    model: Model, settings: SynthesisSettings, carriers: np.ndarray | None = None, y: np.ndarray | None = None
) -> Steering:
    """`carriers` (rows, n_columns) are the cells of real rows, and `y` (rows,) is 1 for those that are known cases."""
    model.needs_cases("Sampling")
    refuse_vectors(model.preprocessor.columns, "Sampling")
    if model.kinds is None or model.sampler is None:
        raise UserError("This model was saved without the discovery stage, which sampling needs. Train with it.")
    source = Steering(model, settings, None if model.risk is None else model.risk.logit)
    return source if carriers is None else source.with_carriers(carriers, y)


def sample_frames(model: Model, source: Steering, rows: int, knobs: Knobs, seed: int | None) -> Iterator[pd.DataFrame]:
    """Batches of cases in the user's columns, with the label and the kind of each."""
    if rows < 1:
        raise UserError(f"rows is {rows}. Ask for at least one.")
    columns, random, start = model.preprocessor.columns, np.random.default_rng(seed), 0
    for cells, member in source.sample(rows, knobs, seed):
        made, filled = {}, [with_unused(column, own, random) for column, own in zip(columns, cells.T, strict=True)]
        cells = source.without_names(np.stack(filled).T)
        for column, own in zip(columns, cells.T, strict=True):
            if column.kind == "text":
                text = Wording.of(column.name, columns)
                made[column.name] = text.write(cells[:, text.places], text.pick(columns))
            elif column.kind != "word":
                made[column.name] = write(column, own, start)
        frame = pd.DataFrame(made)
        added = {unclashed(model.label.name, frame.columns): model.label.positive}
        added |= {unclashed("module", frame.columns): module_column(member)}
        yield pd.concat([frame, pd.DataFrame(added)], axis=1)
        start += len(cells)


def replaced(given: pd.Series, rows: np.ndarray, made: pd.Series) -> pd.Series:
    """`given`, with `made` at the places `rows`."""
    places = np.arange(len(given))
    places[rows] = len(given) + np.arange(len(rows))
    return joined(given, made).take(places).set_axis(given.index)


def edited_text(
    given: pd.Series, name: str, columns: Sequence[Column], cells: np.ndarray, moved: np.ndarray
) -> pd.Series:
    """The texts of the column `name`, with just those terms taken out and added that have `moved`."""
    text = Wording.of(name, columns)
    before, after = cells[:, text.places], moved[:, text.places]
    rows = np.flatnonzero(differs(before, after).any(1))
    made = text.write(after[rows], text.pick(columns), (given.iloc[rows], before[rows]))
    return replaced(given, rows, cast(made, given.dtype)) if len(rows) else given


def with_cells(
    preprocessor: Preprocessor, frame: pd.DataFrame, cells: np.ndarray, moved: np.ndarray, typed: bool
) -> pd.DataFrame:
    """`frame`, whose `cells` have `moved`. A cell that has not is the one given.

    With `typed`, every column of numbers or dates comes in the model's type for it, even if it was given as text.
    """
    out, changed = frame.copy(), differs(moved, cells)
    for place, (column, name) in enumerate(zip(preprocessor.columns, preprocessor.locate(frame), strict=True)):
        if column.kind == "text" and name is not None:
            out[name] = edited_text(frame[name], column.name, preprocessor.columns, cells, moved)
        if not column.features or isinstance(column, TextColumn):
            continue
        given, rows = frame[name], np.flatnonzero(changed[:, place])
        is_number = isinstance(column, NumberColumn)
        made = like(column, moved[rows, place], given) if len(rows) else given[:0]
        # Where text cannot spell the new values as it does the old, the whole column is written anew.
        if is_number and given.dtype.kind in "OU" and (typed or made.dtype.kind not in "OU"):
            out[name] = write(column, moved[:, place]).set_axis(frame.index)
        elif len(rows):
            out[name] = replaced(given, rows, made)
    return out


def what_if(
    source: Steering,
    frame: pd.DataFrame,
    cells: np.ndarray,
    knobs: Knobs,
    random: np.random.Generator,
    typed: bool = False,
) -> pd.DataFrame:
    """`frame`, whose cells are `cells`, with the knobs applied. `typed` is as in `with_cells`."""
    out = with_cells(source.preprocessor, frame, cells, source.what_if(cells, knobs, random), typed)
    member = np.full(len(frame), NONE if knobs.module is None else knobs.module)
    return out.assign(**{unclashed("module", out.columns): module_column(member)})


def with_unused(column: Column, cells: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The model reads no cell of a category whose every level is rare, as ids are. Here it gets some."""
    if isinstance(column, CategoryColumn) and not column.features and not column.own and column.gaps < 1:
        return column.from_slots(np.zeros(len(cells), int), random)
    return cells


def write(column: Column, cells: np.ndarray, start: int = 0) -> pd.Series:
    """As the column writes them. A new level is named after its row, which is counted from `start`."""
    made = pd.Series(column.write(cells))
    if isinstance(column, CategoryColumn) and len(rows := np.flatnonzero(cells == len(column.levels))):
        numbers = rows + start + 1
        if types.is_numeric_dtype(made.dtype) and not types.is_bool_dtype(made.dtype):
            made.iloc[rows] = int(max(column.levels)) + numbers
        else:
            made = made.astype("string")
            made.iloc[rows] = [f"synthetic-{number}" for number in numbers]
    return made


def cast(made: pd.Series, dtype: object) -> pd.Series:
    """To `dtype`, unless that fails or changes a value, as it would a gap or a fraction among integers."""
    with suppress(TypeError, ValueError, OverflowError, pa.ArrowException), warnings.catch_warnings(action="ignore"):
        typed = made.astype(dtype)
        if typed.isna().equals(made.isna()) and (
            typed.dtype.kind == "f" or (typed == made).dropna().sum() == made.count()
        ):
            return typed
    return made


def as_objects(made: pd.Series, example: object) -> pd.Series:
    """Python objects of the type of `example`."""
    values = made.dropna().astype(object).tolist()
    if isinstance(example, Decimal):
        values = [value if isinstance(value, Decimal) else Decimal(spell(value)) for value in values]
    elif isinstance(example, Real) and (not isinstance(example, Integral) or made.dtype.kind in "iu"):
        values = list(map(type(example), values))
    elif type(example) is datetime.datetime and made.dtype.kind == "M":
        values = [value.to_pydatetime() for value in values]
    elif type(example) is datetime.timedelta:
        values = [value.to_pytimedelta() for value in values]
    objects = np.full(len(made), None, object)
    objects[made.notna().to_numpy()] = values
    return pd.Series(objects, dtype=object)


def as_text(column: NumberColumn, made: pd.Series) -> pd.Series:
    """As near to the training file's spelling as is known."""
    if column.kind == "date" and made.dtype.kind == "M" and "%" in (column.date_format or ""):
        return made.dt.strftime(column.date_format)
    if column.kind != "number":
        return made.astype(str).where(made.notna())
    words = [spell(value) + (column.unit or "") for value in made.astype(object).tolist()]
    text = pd.Series(words, dtype=object).where(made.notna())
    return text.str.replace(".", ",") if column.decimal == "comma" else text


def among_text(column: NumberColumn, cells: np.ndarray, real: pd.Series) -> pd.Series | None:
    """`cells` as text, if that still means them when it stands in one column with `real`."""
    text = as_text(column, write(column, cells)).astype(object)
    with suppress(UserError), warnings.catch_warnings(action="ignore"):
        both = column.read(pd.concat([text, real.astype(object)], ignore_index=True).rename(column.name))
        if np.allclose(both[: len(cells)], cells, rtol=1e-12, atol=0, equal_nan=True):
            gaps = real[np.isnan(both[len(cells) :])]  # such as "?"
            return cast(text.where(text.notna(), gaps.iloc[0]) if len(gaps) else text, real.dtype)
    return None


def numbers_like(column: NumberColumn, cells: np.ndarray, real: pd.Series) -> pd.Series:
    made, example = write(column, cells), next(iter(real.dropna()[:1]), "")
    if isinstance(example, str) and real.dtype.kind in "OU":
        text = among_text(column, cells, real)
        return made if text is None else text
    if types.is_object_dtype(real.dtype):
        return as_objects(made, example)
    if isinstance(made.dtype, pd.DatetimeTZDtype) and real.dtype.kind == "M":
        made = made.dt.tz_localize(None) if real.dt.tz is None else made.dt.tz_convert(real.dt.tz)
    elif isinstance(real.dtype, pd.DatetimeTZDtype) and types.is_datetime64_dtype(made.dtype):
        made = made.dt.tz_localize("UTC").dt.tz_convert(real.dt.tz)
    return cast(made, real.dtype)


def levels_like(column: CategoryColumn, cells: np.ndarray, real: pd.Series) -> pd.Series:
    """Each level, and a gap, is spelled as in the first row of `real` that has it."""
    made, spelled = write(column, cells).to_numpy(object, copy=True, na_value=np.nan), real.drop_duplicates()
    if types.is_bool_dtype(real.dtype):
        made = np.array([{"true": True, "false": False}.get(level_key(word), word) for word in made], object)
    known, first = np.unique(np.nan_to_num(column.read(spelled, PLAIN), nan=-1), return_index=True)
    places = pd.Index(known).get_indexer(np.nan_to_num(cells, nan=-1))
    found = (places >= 0) & (cells != len(column.levels))
    made[found] = spelled.to_numpy(object)[first[places[found]]]
    return cast(pd.Series(made, dtype=object), real.dtype)


def like(column: Column, cells: np.ndarray, real: pd.Series) -> pd.Series:
    """`cells` (rows,) in the type of `real`, a given column of the same thing, or else in one that can hold them."""
    if isinstance(real.dtype, pd.CategoricalDtype):
        made = like(column, cells, pd.Series(real.cat.categories, name=real.name))
        added = pd.Index(made.dropna().unique()).difference(real.cat.categories, sort=False)
        return made.astype(real.cat.add_categories(added).dtype)
    return levels_like(column, cells, real) if isinstance(column, CategoryColumn) else numbers_like(column, cells, real)


def joined(real: pd.Series, made: pd.Series) -> pd.Series:
    """`real` and then `made`, in one type."""
    if isinstance(made.dtype, pd.CategoricalDtype) and isinstance(real.dtype, pd.CategoricalDtype):
        real = real.astype(made.dtype)
    return pd.concat([real, made], ignore_index=True)

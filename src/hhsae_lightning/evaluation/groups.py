"""Cut rows into groups by a column, or into periods by time."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from hhsae_lightning.data.people import FEWEST_PEOPLE, is_personal
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.data.table import Table
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import as_levels, fold, level_key
from hhsae_lightning.reading.files import find_column
from hhsae_lightning.reading.inference import infer
from hhsae_lightning.reading.scales import Scale

MOST_GROUPS = 30
MOST_NUMBERS = 12  # a column with more values than this is cut into bands
BANDS = 5
PERIODS = (12, 36)  # the most periods, with few cases and with many
PERIOD_CASES = 20
SMALL = 10  # rows
BLANK, POOLED = "(blank)", "(small groups)"


def by_level(values: pd.Series) -> pd.Categorical:
    """Spellings that the model reads as one level are one group. Numbers sort as numbers."""
    codes, words = as_levels(values)
    first: dict[str, str] = {}
    names = pd.Series([first.setdefault(level_key(word), word) for word in words], dtype=object)
    order = pd.DataFrame({"start": names.str.extract(r"^(-?[0-9]+)")[0].astype(float), "key": names.map(fold)})
    levels = names[order.sort_values(["start", "key"]).index].unique()
    return pd.Categorical(np.array([*names, None], dtype=object)[codes], levels)


def in_bands(scale: Scale, cells: np.ndarray, count: int) -> pd.Categorical:
    """About equally full. The ends are open, so that no name gives away the lowest or the highest cell."""
    known = cells[~np.isnan(cells)]
    cuts = np.unique(np.quantile(known, np.arange(1, count) / count, method="lower"))
    cuts = cuts[cuts < known.max()] if cuts[0] < known.max() else known[known < cuts[0]].max(keepdims=True)
    if scale.kind == "number" and not scale.origin:  # as round as keeps them apart, and exactly as they are named
        rounded = (np.array([float(f"{cut:.{digits}g}") for cut in cuts]) for digits in range(3, 18))
        slack = np.diff(np.r_[known.min(), cuts, known.max()])
        cuts = next(near for near in rounded if (np.abs(near - cuts) <= np.minimum(slack[:-1], slack[1:]) / 10).all())
        words = [np.format_float_positional(cut, trim="-") for cut in cuts]
    else:
        firsts = np.sort(np.unique(scale.show(cuts).astype(str), return_index=True)[1])
        cuts, words = cuts[firsts], list(scale.show(cuts[firsts]))
    inner = [f"over {low}, up to {high}" for low, high in pairwise(words)]
    codes = np.where(np.isnan(cells), -1, np.searchsorted(cuts, cells))
    return pd.Categorical.from_codes(codes, [f"up to {words[0]}", *inner, f"over {words[-1]}"])


def by_value(values: pd.Series, most: int, bands: int) -> pd.Categorical:
    """Numbers or times, in rising order: each value, or calendar period, if there are at most `most`; else bands."""
    scale = Scale.of(values, "")
    cells = scale.read(values)
    if scale.kind == "date":
        moments = pd.DatetimeIndex(scale.wall_clock(scale.micros(cells)))
        for unit in "DWMQY":
            codes, periods = pd.factorize(moments.to_period(unit), sort=True)
            if len(periods) <= most:
                return pd.Categorical.from_codes(codes, [str(period).replace("/", " to ") for period in periods])
    codes, distinct = pd.factorize(cells, sort=True)
    if len(distinct) > most:
        return in_bands(scale, cells, bands)
    words = scale.show(distinct)
    return pd.Categorical.from_codes(codes, words) if len(set(words)) == len(words) else by_level(values)


def group_rows(table: Table, name: str, settings: TableSettings, setting: str = "by") -> tuple[str, pd.Categorical]:
    """The column's exact name, and each row's group. It may be one that the model does not use."""
    if fold(name) == fold(settings.label or table.label.name):
        raise UserError(f"{setting} names the label {name!r}, whose groups would each hold one class.")
    name = find_column(dict.fromkeys([*table.features, *table.hidden]), name, setting)
    column = table.features[name] if name in table.features and name not in table.protected else table.hidden[name]
    listed = {key: [name] * (fold(name) in map(fold, getattr(settings, key))) for key in ("categorical", "numeric")}
    too_many = f"{setting}={name} would make over {MOST_GROUPS} groups. Name a coarser column."
    try:
        values = infer(column, replace(settings, categorical=listed["categorical"], numeric=listed["numeric"])).values
    except UserError as error:
        raise UserError(f"{setting}={name} cannot be cut into groups. {error}") from error
    groups = by_level(values) if values.dtype == "category" else by_value(values, MOST_NUMBERS, BANDS)
    if len(groups.categories) > MOST_GROUPS:
        raise UserError(too_many)
    return name, renamed(groups, pd.isna(groups), BLANK)


def period_rows(times: pd.Series, cases: int) -> pd.Categorical:
    """Each row's period, as fine as the number of cases allows. A row with no time has none."""
    most = int(np.clip(cases // PERIOD_CASES, *PERIODS))
    return by_value(times, most if Scale.of(times, "").kind == "date" else PERIODS[1], most).remove_unused_categories()


def renamed(groups: pd.Categorical, rows: np.ndarray, name: str) -> pd.Categorical:
    groups = groups.copy() if name in groups.categories else groups.add_categories(name)
    groups[rows] = name
    return groups.remove_unused_categories()


def points_at_someone(groups: pd.Categorical, people: np.ndarray) -> np.ndarray:
    """(rows,): the name and figures of a group of few rows or people come close to showing one of them."""
    sizes = pd.Series(people).groupby(groups.codes).transform
    named = np.array([*map(is_personal, groups.categories), False])[groups.codes]
    return np.asarray((sizes("size") < SMALL) | (sizes("nunique") < FEWEST_PEOPLE) | named)


def without_small(groups: pd.Categorical, people: np.ndarray) -> pd.Categorical:
    return renamed(groups, points_at_someone(groups, people), POOLED)


def can_group(table: Table, name: str, settings: TableSettings) -> bool:
    try:
        return len(group_rows(table, name, settings)[1].categories) > 1
    except UserError:
        return False

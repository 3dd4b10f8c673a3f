"""Stratified, grouped, time-ordered and source -> target splits."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hhsae_lightning.data.settings import DataSettings, TransferSettings
from hhsae_lightning.data.table import TEST, TRAIN, VAL, Holdout, Table
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import BLANK, GAPS, as_levels, code_key, fold, level_key
from hhsae_lightning.reading.notices import quote

FOLDS = 3
TEST_CASES = 40  # fewer among the test rows can confirm no kind
FEWEST = {"train": 4, "val": 1, "test": 1}  # rows of each class
MARKERS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], VAL),
    **dict.fromkeys(["test", "testing", "holdout"], TEST),
}


class Split(NamedTuple):
    """Row numbers, each in rising order."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def thin(table: Table, settings: DataSettings, random: np.random.Generator) -> Table:
    """Apply `max_rows`, then `prevalence`."""
    if settings.max_rows is not None and settings.max_rows < len(table.y):
        table = table.take(np.sort(random.choice(len(table.y), settings.max_rows, replace=False)))
        table = replace(table, stream=None).noted(f"A random sample of {settings.max_rows:,} rows is used.")
    if settings.prevalence is not None:
        weights = table.row_weights()
        if settings.prevalence > (own := np.average(table.y, weights=weights)):
            raise UserError(
                f"data.prevalence={settings.prevalence:g} is above the table's own {own:.4f}. "
                "Positives can only be thinned: lower it, or leave it out."
            )
        positives, negatives = np.flatnonzero(table.y), np.flatnonzero(table.y == 0)
        wanted = weights[negatives].sum() / (1 / settings.prevalence - 1) / weights[positives].mean()
        kept = random.permutation(positives)[: round(wanted)]
        table = table.take(np.sort(np.concatenate([negatives, kept])))
        table = table.noted(f"Positives are thinned from {len(positives):,} to {len(kept):,}.")
    return table


def stratified_places(y: np.ndarray, groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A place in (0, 1) per row. Any interval holds whole groups, and about its share of each class."""
    groups = pd.factorize(groups)[0]
    rows, positives = np.bincount(groups), np.bincount(groups, y)
    places, order = np.zeros(len(rows)), random.permutation(len(rows))
    for members, sizes in ((order[positives[order] > 0], positives), (order[positives[order] == 0], rows)):
        places[members] = (np.cumsum(sizes[members]) - sizes[members] / 2) / max(sizes[members].sum(), 1)
    return places[groups]


def folds_of(y: np.ndarray, groups: np.ndarray, seed: int, count: int = FOLDS) -> np.ndarray:
    """A fold (rows,) for each row. Groups stay whole, and each fold has its share of the cases."""
    return (stratified_places(y, groups, np.random.default_rng(seed)) * count).astype(int)


def timed_places(time: pd.Series, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As above, in order of time. Equal times stay together, and a group stands at its first row."""
    moments = pd.factorize(time.groupby(groups).transform("min"), sort=True)[0]
    sizes = np.bincount(moments, weights)
    return ((np.cumsum(sizes) - sizes / 2) / sizes.sum())[moments]


def places_of(table: Table, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The places of some `rows`: in order of time, if the table has one that all its rows share."""
    groups, y = table.groups()[rows], table.y[rows]
    if table.time is not None and not table.own_clock and table.hidden[table.time].nunique() > 1:
        return timed_places(table.hidden[table.time].iloc[rows], groups, table.row_weights()[rows])
    # A few copies follow their first rows, so that they leave all other rows where they were.
    own = table.own_groups()[rows]
    are_few = all(len(pd.unique(groups[y == label])) > 0.9 * len(pd.unique(own[y == label])) for label in (0, 1))
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    return stratified_places(y, own if are_few else groups, random)[firsts][numbers]


def too_recent(table: Table, is_test: np.ndarray) -> np.ndarray:
    """Which rows' labels would not yet be known when the test begins -> (rows,). None, unless it follows all others."""
    history = table.history
    if history is None or history.time is None or not history.delay or not is_test.any():
        return np.zeros(len(is_test), bool)
    moments = table.moments()
    ahead = moments[is_test].min() - moments
    return (ahead < history.delay) & (ahead[~is_test] > 0).all()


def split_rows(table: Table, settings: DataSettings, random: np.random.Generator) -> Split:
    """Rows that an analyst was asked about were chosen by a model, so they only train.

    Where most rows have no label, nothing can be validated, and test rows are set aside only if they get many cases.
    """
    labelling, groups = table.labelling, table.groups()
    if not labelling.is_partial and labelling.rounds is None:
        return split_by_settings(table, settings, random)
    is_asked = np.isin(groups, [] if labelling.rounds is None else groups[labelling.rounds > 0])
    are_few = table.holdout.assigned is None and table.y[~is_asked].sum() * settings.test_share < TEST_CASES
    if labelling.is_partial and are_few:
        split = Split(np.arange(len(groups)), np.arange(0), np.arange(0))
    else:  # by the labels as they were before any answer, so that each round has the same test rows
        split = split_by_settings(replace(table, y=table.y * ~is_asked), settings, random)
    val, test = split.val[~(is_asked | labelling.is_partial)[split.val]], split.test[~is_asked[split.test]]
    split = Split(np.setdiff1d(np.concatenate(split), np.r_[val, test]), val, test)
    if labelling.is_partial and (cases := table.y[split.train].sum()) < FEWEST["train"]:
        raise UserError(f"The training rows hold {cases} known cases, and {FEWEST['train']} are needed. Mark more.")
    return split


def split_by_settings(table: Table, settings: DataSettings, random: np.random.Generator) -> Split:
    groups, everything, given = table.groups(), np.arange(len(table.y)), table.holdout.assigned
    if given is None and table.history is not None and table.history.delay and settings.test_share:
        given = np.where(places_of(table, everything, random) >= 1 - settings.test_share, TEST, TRAIN)
    pool = everything
    if given is not None:  # a group with rows on both sides would leak, so it keeps only those of its last split
        pool = np.flatnonzero((given != TEST) & (given == pd.Series(given).groupby(groups).transform("max")))
    if given is not None and getattr(settings, "split", None) is None:
        pool = pool[~too_recent(table, given == TEST)[pool]]
    test_from = 1 - settings.test_share if given is None else 1
    if given is not None and (given == VAL).any():
        part = given[pool]
    else:
        part = np.digitize(places_of(table, pool, random), [test_from - settings.val_share, test_from])
    test = pool[part == TEST] if given is None else np.flatnonzero(given == TEST)
    split = Split(pool[part == TRAIN], pool[part == VAL], test)

    for name, rows in split._asdict().items():
        positives = int(table.y[rows].sum())
        needed = name != "test" or test_from < 1 or len(test) > 0 or table.holdout.is_transfer
        if needed and not table.is_labelled and len(rows) < FEWEST[name]:
            raise UserError(f"Too few rows to split: the {name} rows would be {len(rows)}. Add rows.")
        if needed and table.is_labelled and min(positives, len(rows) - positives) < FEWEST[name]:
            held = "".join(f" {note}" for note in table.notes if "held out" in note)
            together = f", in {len(set(groups[table.y == 1])):,} groups that stay whole" * bool(held or table.group)
            raise UserError(
                f"Too few {'positives' if positives < FEWEST[name] else 'negatives'} to split: the {name} rows would "
                f"hold {positives} positives and {len(rows) - positives} negatives, and need {FEWEST[name]} of each. "
                f"The table has {table.y.sum():,} positives in {len(table.y):,} rows{together}. Add rows, or change "
                f"data.val_share, data.test_share or the columns that steer the split.{held}"
            )
    return split


def listed(values: Any) -> list[Any]:
    return [] if values is None else list(values) if pd.api.types.is_list_like(values) else [values]


def level_places(wanted: object, values: list[str]) -> list[int]:
    """Where `wanted` is among `values`. The command line makes 501 of 00501, so that matches too."""
    exact = [place for place, value in enumerate(values) if level_key(value) == level_key(wanted)]
    return exact or [place for place, value in enumerate(values) if code_key(value) == code_key(wanted)]


def domain_rows(domain: pd.Series, settings: TransferSettings) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row is in the source, and in the target: (rows,) each."""
    codes, values = as_levels(domain, BLANK)
    source, target = (
        np.isin(codes, [place for value in listed(wanted) for place in level_places(value, values)])
        for wanted in (settings.source, settings.target)
    )
    return source if listed(settings.source) else (codes >= 0) & ~target, target


def as_transfer(table: Table, domain: str, settings: TransferSettings) -> Table:
    """Keep the source and target rows, and mark the target's."""
    values = as_levels(table.hidden[domain], BLANK)[1]
    sources, targets = listed(settings.source), listed(settings.target)
    for setting, wanted in (("target", targets or [None]), ("source", sources)):
        for value in wanted:
            if value is None or not level_places(value, values):
                hint = " A text file needs the column in data.as_written for that word." * (fold(value) in GAPS)
                raise UserError(
                    f"data.{setting} is {value!r}. Set it to a value of {domain!r}: {quote(values, 12)}.{hint}"
                )
    source, target = domain_rows(table.hidden[domain], settings)
    if (source & target).any():
        raise UserError("data.source and data.target hold the same domain. Name different ones.")
    table = replace(table, holdout=Holdout(np.where(target, TEST, TRAIN), is_transfer=True)).take(
        np.flatnonzero(source | target)
    )
    return table.noted(
        f"Transfer on {domain}: {source.sum():,} source rows ({', '.join(map(str, sources)) or 'all others'}) "
        f"-> {target.sum():,} target rows ({', '.join(map(str, targets))})."
    )


def as_marked(table: Table, column: str) -> Table:
    """Take the split from a column that says train, val or test in each row."""
    codes, values = as_levels(table.hidden[column])
    if odd := [value for value in values if fold(value) not in MARKERS]:
        raise UserError(f"data.split={column} must say train, val or test in each row, but has {quote(odd)}.")
    table = replace(table, holdout=Holdout(np.array([*(MARKERS[fold(value)] for value in values), -1])[codes]))
    if unmarked := int((codes < 0).sum()):
        table = table.take(np.flatnonzero(codes >= 0)).noted(f"{unmarked:,} rows have no split and are left out.")
    splits = pd.Series(table.holdout.assigned).groupby(table.groups()).nunique()
    if shared := int((splits > 1).sum()):
        raise UserError(
            f"data.split={column} puts rows of the same {table.group!r} in different splits, for {shared:,} groups. "
            "Correct the column, or leave data.group out."
        )
    return table


def as_cut(table: Table, late: np.ndarray, test_from: object) -> Table:
    """Test on the `late` rows (rows,)."""
    if late.all() or not late.any():
        side = "before" if late.all() else "at or after"
        raise UserError(f"data.test_from={test_from} leaves no row {side} it in {table.time!r}. Choose another.")
    table = replace(table, holdout=Holdout(np.where(late, TEST, TRAIN)))
    return table.noted(f"The {late.sum():,} rows from {table.time} = {test_from} on are the test rows.")

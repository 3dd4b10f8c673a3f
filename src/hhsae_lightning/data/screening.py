"""Before the split: what would flatter the test rows is held out together, left out of the features, or refused."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from hhsae_lightning.data.episodes import come_in_runs, stretches
from hhsae_lightning.data.ids import LARGEST_SHARE, SAMPLED_ROWS, as_numbers, numbers_rows, repeating_ids
from hhsae_lightning.data.people import BIRTH, CODE_NAME, snake_case
from hhsae_lightning.data.table import Table, joined
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import fold
from hhsae_lightning.text.columns import TEXT, VECTORS

CLOCK_NAME = re.compile(r"(.*_)?(t|ts|time|timestamp|epoch|step)")
COUNTER_NAME = re.compile(r"(second|minute|hour|day|week|cycle)s?")  # a clock if it rises through the file
MOST_TRIED = 20  # columns, as the machine in whose rows the runs lie
FAR_LAG = 20  # rows
PURE = 0.95  # of the rows with a mark that gives the label away are cases
FEWEST_MARKED = 10
STRONG_AUC = 0.95


def named(table: Table, names: Collection[str]) -> list[str]:
    """The features among `names`, which may be in any letter case."""
    return [name for name in table.features if fold(name) in map(fold, names)]


def made_columns(table: Table) -> list[str]:
    return named(table, [made.name for made in table.history.made] if table.history else [])


def without_ids(table: Table, categorical: Collection[str] = (), numeric: Collection[str] = ()) -> Table:
    """Ids leave the features, and the rows of one that repeats are held out together. The listed columns stay."""
    declared, is_grouped = named(table, [*categorical, *numeric]), table.group is not None
    own = table.features.drop(columns=made_columns(table))
    for name in [name for name in own if name not in declared and own.shape[1] > 1 and numbers_rows(own[name])]:
        table = table.leaving_out(name, "only numbers the rows")
        del own[name]
    if (files := table.source.files) is not None and "file" not in (*table.hidden, *own):
        table = replace(table, hidden=table.hidden.assign(file=files))
    keys = [related.to.name for related in table.history.related] if table.history else []
    people = [key for key in keys if key in table.hidden and not CODE_NAME.search(snake_case(key))]
    known = [*filter(None, [table.id, table.group]), *table.entities]
    found = repeating_ids(own, table.hidden.drop(columns=table.time or []), table.y, known, declared)

    is_random = table.is_split_by_chance
    for one in sorted(found, key=lambda one: not one.shares_label):
        name, is_feature = one.name, one.name in table.features and not one.is_measure
        if not one.is_sure:
            if is_feature and one.shares_label and is_random and not is_grouped:
                raise UserError(
                    f"Column {name!r} has {one.codes.max() + 1:,} values, and rows with the same one are often cases "
                    f"together. If it says whose row it is, set data.group={name}, or the test rows would flatter. If "
                    f"it is a code, such as a diagnosis, set data.categorical=[{name}]. An estimator takes groups= "
                    "and categorical=."
                )
            continue
        if is_feature:
            table = table.leaving_out(name, "is an id that repeats")
        people.append(name)
        # A log's own entities are meant to come back in its later rows.
        is_first = table.group is None and table.holdout.blocks is None
        if (
            table.entities
            or name == table.group
            or not (one.shares_label or ((is_feature or one.is_person) and is_first and is_random))
        ):
            continue
        blocks = joined(table.groups(), one.codes)
        if is_first or np.bincount(blocks).max() <= LARGEST_SHARE * len(blocks):
            table = table.held_together(blocks, f"Rows with the same {name!r} are held out together.")
            table = replace(table, group=name) if is_first and name in table.hidden else table
    return replace(table, holdout=replace(table.holdout, ids=tuple(people)))


def with_copies_together(table: Table) -> Table:
    """Equal rows are copies, unless the columns allow so few rows that equal ones come about by chance."""
    owners = table.entities | ({} if table.time is None else {table.time: table.hidden[table.time]})
    rows = table.features.assign(**owners)  # in a log, a copy is also of the same entity and time
    codes = pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]
    firsts = np.unique(codes, return_index=True)[1]
    if len(firsts) == len(codes):
        return table
    by_chance = np.full(len(firsts), float(len(codes)))  # how many rows would be equal to each, in shuffled columns
    for _, column in rows.iloc[firsts].items():
        values = pd.factorize(column, use_na_sentinel=False)[0]
        by_chance *= (np.bincount(values)[values] / len(firsts)) ** (2 if column.dtype in (TEXT, VECTORS) else 1)
    # Holding a row too many together costs nothing, but a few such links chain groups up into one.
    most = 1 if table.groups().max() + 1 == len(codes) else 1e-4
    is_copy = (by_chance < most) & (np.bincount(codes) <= LARGEST_SHARE * len(codes))
    blocks = joined(table.groups(), np.where(is_copy[codes], codes, -1))
    if np.median(by_chance[codes]) > 0.1 or blocks.max() == table.groups().max():
        return table
    copies = (np.bincount(codes)[is_copy] - 1).sum()
    return table.held_together(blocks, f"{copies:,} rows are copies of others, and are held out with them.")


def has_memory(frame: pd.DataFrame) -> bool:
    """Whether in some column a row is more like the next than like one further on, as in readings over time.

    A column by which the rows were sorted only rises or only falls, and does not count.
    """
    ranks = as_numbers(frame.iloc[:SAMPLED_ROWS])
    near, far = (ranks[lag:] - ranks[:-lag] for lag in (1, FAR_LAG))
    wanders = np.minimum((near > 0).sum(0), (near < 0).sum(0)) > 0.1 * (near != 0).sum(0)
    is_close = 2 * np.square(near, dtype=float).sum(0) < np.square(far, dtype=float).sum(0)
    return bool((wanders & is_close & ((far != 0).sum(0) >= FAR_LAG)).any())


def is_clock(column: pd.Series) -> bool:
    name, is_number = snake_case(column.name), column.dtype.kind in "iuf"
    is_named = CLOCK_NAME.fullmatch(name) or (COUNTER_NAME.fullmatch(name) and column.is_monotonic_increasing)
    is_time = (column.dtype.kind == "M" and not BIRTH.search(name)) or (is_number and bool(is_named))
    return is_time and column.nunique() > FAR_LAG and column.count() > 0.9 * len(column)


def orders_of(
    frame: pd.DataFrame, y: np.ndarray, clocks: list[str]
) -> Iterator[tuple[str | None, np.ndarray, np.ndarray]]:
    """The ways in which rows may follow each other: a clock or None, their order, and their machines in that order."""
    shuffled = np.random.default_rng(0).permutation(len(frame))  # rows of one day may be sorted by their label
    few = [name for name, column in frame.items() if column.dtype == "category" or name.lower().endswith("id")]
    machines = [np.zeros(len(frame), int), *(pd.factorize(frame[name])[0] + 1 for name in few[:MOST_TRIED] if clocks)]
    for clock in clocks:
        order = shuffled[frame[clock].iloc[shuffled].rank(na_option="bottom").argsort()]
        for machine in machines:
            own = order[np.argsort(machine[order], kind="stable")]
            yield clock, own, machine[own]
    # One block of cases, besides any at the ends, is what sorting or joining two files leaves.
    blocks = np.count_nonzero(np.diff(np.trim_zeros(1 - y)) < 0)
    if blocks > 1 and not any(frame[clock].is_monotonic_increasing for clock in clocks):
        yield None, np.arange(len(frame)), machines[0]


def with_runs_together(table: Table) -> Table:
    """Where cases come in runs and the split is random, whole stretches are held out, and the clock is no feature."""
    if not table.is_split_by_chance or table.group is not None:
        return table
    groups = table.groups()
    firsts = np.unique(groups, return_index=True)[1]
    frame, y = table.features.iloc[firsts], table.y[firsts]
    clocks = [name for name, column in frame.items() if is_clock(column)][:MOST_TRIED]
    found = ((clock, order, own) for clock, order, own in orders_of(frame, y, clocks) if come_in_runs(y[order], own))
    if (best := max(found, key=lambda way: y[way[1]][1:] @ y[way[1]][:-1], default=None)) is None:
        return table
    clock, order, machine = best
    numbers = stretches(y[order], machine)
    # With one run that holds most cases, the label may just depend on a date, such as an account's first.
    are_several = clock is not None and 2 * np.bincount(numbers, y[order]).max() <= y.sum()
    if not (are_several or any(has_memory(frame.iloc[order[y[order] == label]]) for label in (0, 1))):
        return table
    for name in clocks if clock is not None else ():
        if abs(frame[name].rank().corr(frame[clock].rank())) > 0.99:
            table = table.leaving_out(name, "says when each row happened, and so when the runs were")
    note = "The cases come in runs, so whole stretches of rows are held out. To test on the latest rows, set"
    return table.held_together(numbers[np.argsort(order)][groups], f"{note} data.time={clock or 'COLUMN'}.")


def giveaway(column: pd.Series, y: np.ndarray, weights: np.ndarray) -> str | None:
    """How the column gives the label away, if it does. All are (rows,)."""
    codes = pd.factorize(column)[0] + 1  # 0 at a gap
    cases, rows = np.bincount(codes, weights * y), np.bincount(codes, weights)

    def marks(values: np.ndarray, share: float) -> bool:
        found = cases[values].sum()
        is_pure = found >= max(PURE * rows[values].sum(), share * cases.sum())
        return bool(is_pure and y[values[codes]].sum() >= FEWEST_MARKED)

    values, usual = np.arange(len(rows)), (rows - cases).argmax()
    if marks(values > 0, 0.1) and usual == 0:
        return "is filled only for cases"
    if marks(values != usual, 1 / 3):  # one kind of case among several may have a mark of its own
        return "leaves its usual value only for cases"
    few_levels = column.dtype == "category" and len(rows) <= MOST_TRIED
    if marks(cases >= PURE * rows if few_levels else values == cases.argmax(), 0.9):
        return "repeats the label"
    return None


def lone_auc(column: pd.Series, y: np.ndarray) -> float:
    """How well one column ranks the label: by its value, or by its bin's rate in the other half of the rows."""

    def auc(scores: np.ndarray) -> float:
        return float((pd.Series(scores).rank().to_numpy()[y == 1].mean() - (y.sum() + 1) / 2) / (y == 0).sum())

    if column.dtype == "category":
        bins, ordered = column.cat.codes.to_numpy().astype(int) + 1, 0.5
    else:
        ranks = column.rank(pct=True).fillna(-0.05).to_numpy()
        bins, ordered = np.ceil(ranks * 20 + 1).astype(int), auc(ranks)
    half = np.argsort(np.argsort(y, kind="stable")) % 2
    rows, hits = (np.bincount(2 * bins + half, weights, 2 * bins.max() + 2) for weights in (None, y))
    rates = (hits + y.mean()) / (rows + 1)
    return max(auc(rates[2 * bins + 1 - half]), ordered, 1 - ordered)


def without_giveaways(table: Table, trusted: Collection[str]) -> Table:
    """Refuses columns that give the label away, unless they are `trusted`, and names those that are merely strong."""
    if not 0 < table.y.mean() < 1:
        return table
    history, skipped = table.history, named(table, trusted)
    if history is not None:  # a column that is made from earlier rows is known in time
        timeless = [related.name for related in history.related if related.time is None]
        skipped += named(table, [made.name for made in history.made if made.table not in timeless])
    rows = np.argsort(-table.y, kind="stable")[:: len(table.y) // SAMPLED_ROWS + 1]
    y, weights, found = table.y[rows], table.row_weights()[rows], {}
    for name, column in table.features.iloc[rows].drop(columns=skipped).items():
        if how := giveaway(column, y, weights):
            found[name] = how
        elif column.dtype not in (TEXT, VECTORS) and (auc := lone_auc(column, y)) >= STRONG_AUC:
            table = table.noted(
                f"Column {name!r} alone nearly gives the label (AUC {auc:.3f}), and is used. "
                "If it is known only after the event, name it in data.drop."
            )
    if found:
        names = ",".join(name if name.isidentifier() else repr(name) for name in found)
        raise UserError(
            " ".join(f"Column {name!r} {how}." for name, how in found.items())
            + f" What is known only after the event is of no use on new rows: set data.drop=[{names}]. "
            f"If it is known in time, set data.trust=[{names}]."
        )
    return table

"""An episode is one entity's run of cases: a pump's failure, or the use of a stolen card. It counts once."""

import numpy as np
import scipy

MOST_BETWEEN = 3  # ordinary rows that do not yet end a run
ALIKE = 0.2  # a correlation between the labels of two rows, from which one gives the other away
CHANCE = 1e-5


def are_alike(first: np.ndarray, second: np.ndarray, rate: float | None = None) -> bool:
    """Whether pairs of rows, with the labels `first` and `second` (pairs,), are cases together far beyond chance.

    By chance, a case's partner is one at `rate`, or else as often as any row.
    """
    cases, both, rate = first.sum(), (first * second).sum(), second.mean() if rate is None else rate
    return bool(both > cases * (rate + ALIKE * (1 - rate)) and scipy.stats.binom.sf(both - 1, cases, rate) < CHANCE)


def autocorrelation(values: np.ndarray) -> np.ndarray:
    """Of each column of `values` (rows, n_columns) with its next row -> (n_columns,). 0 for a constant."""
    centred = values - values.mean(0)
    return (centred[1:] * centred[:-1]).sum(0) / np.maximum((centred**2).sum(0), 1e-9)


def come_in_runs(y: np.ndarray, entity: np.ndarray) -> bool:
    """Whether cases follow each other within an entity's rows. Both are (rows,), in order."""
    if not y[:-1].any():
        return False
    rates = np.bincount(entity, y)[entity] / np.bincount(entity)[entity]
    return are_alike(y[:-1], y[1:], rates[y == 1].mean())


def stretches(y: np.ndarray, entity: np.ndarray) -> np.ndarray:
    """A number (rows,) for each row, shared by a run of cases, or by as many ordinary rows. The rows are in order."""
    centred = y - y.mean()
    by_lag = scipy.signal.correlate(centred, centred)[len(y) :]
    length = int(np.argmax(by_lag < 0.1 * by_lag[0])) + 1  # of a run, with its pauses
    pause = max(MOST_BETWEEN, min(length // 4, int(1 / y.mean())))  # with a longer one, scattered cases would chain up
    in_run = scipy.ndimage.grey_closing(y, pause + 1) > 0
    begins = (np.diff(in_run, prepend=True) != 0) | (np.diff(entity, prepend=-2) != 0)
    since = np.arange(len(y)) - np.flatnonzero(begins)[np.cumsum(begins) - 1]
    return np.cumsum(begins | (~in_run & (since % length == 0)))


def entity_runs(entity: np.ndarray, times: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A number (cases,) for each case, shared by those of one run. An `entity` of -1 is a gap, and has no runs."""
    order = np.lexsort((times, entity))
    cases = y[order] == 1
    passed, own = np.cumsum(weights[order] * ~cases)[cases], entity[order][cases]
    begins = (np.diff(own, prepend=-2) != 0) | (np.diff(passed, prepend=0) > MOST_BETWEEN) | (own < 0)
    return np.cumsum(begins)[np.argsort(order[cases])]


def episodes(entities: list[np.ndarray], times: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A number (rows,) for each row, shared by the rows that count as one. Every array is (rows,).

    A case belongs to the longest run that any of its entities gives it. Ordinary rows are no more independent than
    cases are, so they go in stretches as long as a mean episode. That also keeps the share of cases as it was.
    """
    if not y.any():
        return np.arange(len(y))
    runs = np.stack([entity_runs(entity, times, y, weights) for entity in entities])  # (entities, cases)
    longest = np.stack([np.bincount(own)[own] for own in runs]).argmax(0)
    numbers = np.empty(len(y), np.int64)
    numbers[y == 1] = -1 - (runs[longest, np.arange(runs.shape[1])] * len(entities) + longest)

    length = np.floor(y.sum() / len(np.unique(numbers[y == 1])))
    carrier, others = entities[runs.max(1).argmin()], np.flatnonzero(y == 0)
    others = others[np.lexsort((times[others], carrier[others]))]
    stretch = np.floor(np.cumsum(weights[others] / weights[y == 1].mean()) / length)
    begins = (np.diff(stretch, prepend=-1) != 0) | (np.diff(carrier[others], prepend=-2) != 0) | (carrier[others] < 0)
    numbers[others] = np.cumsum(begins) if length > 1 else others
    return np.unique(numbers, return_inverse=True)[1]

"""Collect a stream of batches. Past a size, keep every case and a weighted random sample of the other rows."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from hhsae_lightning.reading.files import Batch

WHOLE_CELLS = 200_000_000  # rows x columns: a table up to this size is kept whole
SAMPLE_CELLS = 30_000_000  # the other rows that are kept of a larger one
SAMPLE_ROWS = (100_000, 1_000_000)  # but no fewer and no more than these

# Each stratum is sampled and weighted by itself. Those of a transfer's target follow those of the other rows.
CASE, OTHER, ODD = 0, 1, 2  # ODD has no label or an unexpected one, or is in neither domain
TARGET = 3
STRATA = 6


class Sample(NamedTuple):
    cells: pd.DataFrame
    facts: pd.DataFrame  # per row: line, file, place, stratum and a random key; and, once collected, its weight

    def where(self, kept: np.ndarray) -> "Sample":
        return self if kept.all() else Sample(self.cells[kept], self.facts[kept])

    def below(self, bars: np.ndarray) -> "Sample":
        """The rows whose key is under the bar of their stratum."""
        return self.where(self.facts["key"].to_numpy() < bars[self.facts["stratum"].to_numpy()])


def room(width: int, max_others: int | None, transfer: bool) -> np.ndarray:
    """How many rows each stratum may keep (STRATA,)."""
    others = max_others or int(np.clip(SAMPLE_CELLS // width, *SAMPLE_ROWS))
    sizes = np.array([max(WHOLE_CELLS // width // 2, others), others, others] * 2)
    return np.maximum(sizes // 2, 1) if transfer else sizes


def thin_out(held: list[Sample], sizes: np.ndarray, bars: np.ndarray) -> None:
    """Lower `bars` until each stratum has at most its size, and drop the rows above them. Both change in place."""
    keys, strata = (np.concatenate([rows.facts[name] for rows in held]) for name in ("key", "stratum"))
    for stratum, size in enumerate(sizes):
        if len(own := keys[strata == stratum]) > size:
            bars[stratum] = np.partition(own, size)[size]
    for place, rows in enumerate(held):
        held[place] = rows.below(bars)
        pa.default_memory_pool().release_unused()  # or NumPy could not use what Arrow has freed


def collect(
    batches: Iterable[Batch],
    strata_of: Callable[[pd.DataFrame], np.ndarray],
    max_others: int | None,
    transfer: bool,
    stated: int,
    added_width: int = 0,
) -> tuple[Sample, np.ndarray]:
    """The kept rows in their order, and how many rows each stratum had (STRATA,).

    Each row draws a random key and a stratum keeps its lowest, so one pass gives a simple random sample.
    The table is known to have `stated` rows or more, which spares holding them to find out that it is too large.
    `added_width` is how many more cells a row will have once its free text and its vectors are read.
    """
    random, held = np.random.default_rng(0), []  # the same rows for every seed, so that runs can be compared
    seen, bars, start = np.zeros(STRATA, int), np.ones(STRATA), 0
    sampling, count = max_others is not None, 0
    for cells, file, _ in batches:
        strata, places = strata_of(cells), np.arange(start, start + len(cells))
        keys = random.random(len(cells))
        seen += np.bincount(strata, minlength=STRATA)
        start += len(cells)
        kept = keys < bars[strata]
        facts = {"line": cells.index[kept], "place": places[kept], "stratum": strata[kept], "key": keys[kept]}
        files = pd.Series(np.broadcast_to(np.asarray(file, object), len(cells))[kept], dtype=object)
        held.append(Sample(cells if kept.all() else cells[kept], pd.DataFrame(facts | {"file": files})))
        count += kept.sum()
        sizes = room(width := cells.shape[1] + added_width, max_others, transfer)
        sampling = sampling or max(count, stated) * width > WHOLE_CELLS
        if sampling and count > 1.5 * np.minimum(seen, sizes).sum():
            thin_out(held, sizes, bars)
            count = sum(len(rows.facts) for rows in held)
    if sampling:
        thin_out(held, sizes, bars)
    held = [rows for rows in held if len(rows.facts)] or held[:1]
    facts = pd.concat([rows.facts for rows in held], ignore_index=True)
    strata = facts["stratum"].to_numpy()
    facts["weight"] = seen[strata] / np.bincount(strata, minlength=STRATA)[strata]
    whole = pd.concat([rows.cells for rows in held], ignore_index=True)
    # Batches with different levels lose their type on being joined.
    return Sample(whole.astype(dict.fromkeys(held[0].cells.select_dtypes("category"), "category")), facts), seen


def describe(facts: pd.DataFrame, seen: np.ndarray) -> str | None:
    """A note on what `collect` kept, unless that was everything."""
    if len(facts) == seen.sum():
        return None
    cases, kept = seen[CASE] + seen[TARGET + CASE], int((facts["stratum"] % TARGET == CASE).sum())
    which = f"All {cases:,} cases" if kept == cases else f"A random {kept:,} of the {cases:,} cases"
    return (
        f"{which} are used, with a random sample of {len(facts) - kept:,} of the {seen.sum() - cases:,} other rows. "
        "The rows are weighted to stand for the whole table. Set data.max_others to keep more or fewer."
    )

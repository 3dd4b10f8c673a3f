"""Unlabelled vectors that are the whole input. The table holds a sample of them, and training reads them all."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from hhsae_lightning.data.table import Holdout, Provenance, Table
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.labels import NO_LABEL
from hhsae_lightning.text.vectors import FILE_COLUMN, VectorFile, as_frame, packed

SAMPLED_FLOATS, SAMPLED_ROWS = 8_000_000, (4000, 20_000)


def vector_table(name: str, vectors: VectorFile, beside: Iterable[pd.DataFrame] | None = None, block: int = 1) -> Table:
    """`beside` has a row for each vector, in batches. Its columns are hidden. Runs of `block` rows stay together."""
    count, width = vectors.shape
    blocks, most = -(-count // block), int(np.clip(SAMPLED_FLOATS // width, *SAMPLED_ROWS)) // block + 1
    starts = block * np.sort(np.random.default_rng(0).choice(blocks, min(blocks, most), replace=False))
    places = (starts[:, None] + np.arange(block)).ravel()
    places, kept, seen = places[places < count], [], 0
    for rows in beside or ():
        kept.append(rows.iloc[places[(seen <= places) & (places < seen + len(rows))] - seen])
        seen += len(rows)
    if beside is not None and seen != count:
        raise UserError(f"data.vectors has {count:,} rows, and the table {seen:,}. It needs one for each, in order.")
    features = packed(as_frame(vectors[places])[FILE_COLUMN]).to_frame()
    hidden = pd.concat(kept, ignore_index=True) if kept else features[[]]
    table = Table(
        name, features, np.zeros(len(places), np.int64), NO_LABEL, hidden,
        provenance=Provenance(places, rows=count, cases=0, columns=1 + hidden.shape[1]),
        holdout=Holdout(blocks=places // block if block > 1 else None),
    )  # fmt: skip
    note = f"Training reads the {count:,} vectors in pieces. A sample of {len(places):,} describes and tests the atoms."
    return table if len(places) == count else replace(table, stream=vectors).noted(note)

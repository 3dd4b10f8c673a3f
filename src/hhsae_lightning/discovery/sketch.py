"""Tell whether cases are the ones that a model was fitted on, from a few short hashes. No row can be read from them."""

import numpy as np
import pandas as pd

SIZE = 128
FEWEST_COMPARED = 5
REPEATS = 0.1  # new rows may equal old ones by chance


def row_hashes(cells: np.ndarray) -> np.ndarray:
    """24 bits for each row of `cells` (rows, n_columns)."""
    return pd.util.hash_pandas_object(pd.DataFrame(cells.astype(np.float32)), index=False).to_numpy() >> 40


def short_hashes(cells: np.ndarray) -> np.ndarray:
    return np.unique(row_hashes(cells))


def take_sketch(cells: np.ndarray) -> list[int]:
    """The lowest hashes of `cells` (cases, n_columns)."""
    return short_hashes(cells)[:SIZE].tolist()


def are_unseen(cells: np.ndarray, sketch: list[int]) -> bool:
    """False also where it cannot be told."""
    hashes = short_hashes(cells)
    compared = hashes if len(sketch) < SIZE else hashes[hashes <= sketch[-1]]
    return bool(sketch) and len(compared) >= FEWEST_COMPARED and bool(np.isin(compared, sketch).mean() <= REPEATS)

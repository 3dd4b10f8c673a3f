"""Which columns and atoms of new rows differ most from the training rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special

from hhsae_lightning.data.columns import CategoryColumn, Column
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.text.columns import WordColumn

BINS = 12
CUTS = [18, 22, 25, 28, 31, 34, 38]  # places in a column's quantiles, from about the 10th to the 90th percentile
LARGE = 0.2  # a population stability index above this is commonly read as a real shift
CHANCE = 0.001  # of flagging anything in rows like the training rows


def bins_of(column: Column, cells: np.ndarray) -> np.ndarray:
    if isinstance(column, CategoryColumn):
        bins = np.where(cells < column.own, np.minimum(cells, BINS - 3), BINS - 2)
    else:
        cuts = np.take(column.quantiles, CUTS) if column.quantiles else np.zeros(int(column.kind == "word"))
        bins = np.searchsorted(cuts, cells - 1e-6 * np.abs(cells))
    return np.where(np.isnan(cells), BINS - 1, bins).astype(np.intp)


@dataclass(frozen=True)
class Histograms:
    """Counts that add up over batches."""

    columns: np.ndarray  # (n_columns, BINS)
    atoms: np.ndarray  # (n_atoms, 2): rows where each fired, and did not

    @classmethod
    def of(cls, preprocessor: Preprocessor, cells: np.ndarray, atoms: sparse.csr_matrix) -> "Histograms":
        bins = (bins_of(column, cells[:, place]) for place, column in enumerate(preprocessor.columns))
        fired = atoms.getnnz(0).astype(np.int64)
        return cls(np.stack([np.bincount(b, minlength=BINS) for b in bins]), np.stack([fired, len(cells) - fired], 1))

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms(self.columns + other.columns, self.atoms + other.atoms)


def shifts(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each line's stability index, and whether it is both large and more than sampling noise."""
    rows = [counts.sum(1, keepdims=True) for counts in (before, after)]
    pooled = (before + after) / (rows[0] + rows[1])
    old, new = ((counts + pooled + 1e-9) / (n + 1) for counts, n in zip((before, after), rows, strict=True))
    index = ((new - old) * np.log(new / old)).sum(1)
    statistic = 2 * sum(
        special.xlogy(c, c / (n * pooled + 1e-300)).sum(1) for c, n in zip((before, after), rows, strict=True)
    )
    p = special.chdtrc(np.maximum((pooled > 0).sum(1) - 1, 1), np.maximum(statistic, 0))
    return index, (index > LARGE) & (p < CHANCE / len(index))


def measure_drift(preprocessor: Preprocessor, training: Histograms, new: Histograms) -> pd.DataFrame:
    """A line per used column and per atom, largest shift first."""
    names = {
        "column": [f"{c.name} has {c.word}" if isinstance(c, WordColumn) else c.name for c in preprocessor.columns],
        "atom": [f"atom {atom}" for atom in range(len(training.atoms))],
    }
    parts = []
    for kind, counts in (("column", (training.columns, new.columns)), ("atom", (training.atoms, new.atoms))):
        index, drifted = shifts(*counts)
        parts.append(pd.DataFrame({"kind": kind, "name": names[kind], "psi": index, "drifted": drifted}))
    columns, atoms = parts[0][[bool(column.features) for column in preprocessor.columns]], parts[1]
    return pd.concat([columns, atoms]).sort_values("psi", ascending=False, kind="stable", ignore_index=True)


def drift_warning(drift: pd.DataFrame) -> str | None:
    if not len(columns := drift[drift["drifted"] & (drift["kind"] == "column")]):
        return None
    worst = "; ".join(f"{name} {psi:.2f}" for name, psi in zip(columns["name"][:5], columns["psi"], strict=False))
    return (
        "Drift: these rows differ from the training rows, so scores may be off (population stability index).\n"
        f"  {len(columns)} column(s), most of all: {worst}"
    )

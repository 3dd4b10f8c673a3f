"""The saved risk score: logit = baseline + a curve per column + a few atoms for their interactions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import special

BATCH_ROWS = 512  # small enough for a batch's inputs to stay in the processor's cache


@dataclass(frozen=True)
class Ramps:
    """Each rises from 0 to 1 while one feature goes from `start` to `end`. A sum of them can draw any curve."""

    features: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # (n_ramps,)
    start: np.ndarray = field(default_factory=lambda: np.zeros(0))
    end: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def inputs(self, x: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """Features (rows, n_features) -> the features, then the ramps, a line each: (n_inputs, rows)."""
        width = x.shape[1]
        inputs: np.ndarray = np.empty((width + len(self.features), len(x)), dtype)
        inputs[:width] = x.T
        ramps = np.take(inputs[:width], self.features, axis=0, out=inputs[width:], mode="clip")
        ramps -= self.start.astype(dtype)[:, None]
        ramps *= (1 / (self.end - self.start)).astype(dtype)[:, None]
        ramps.clip(0, 1, out=ramps)
        return inputs

    def owners(self, owners: np.ndarray) -> np.ndarray:
        """The column of each feature (n_features,) -> the column of each input (n_inputs,)."""
        return np.r_[owners, owners[self.features]]


class Terms(NamedTuple):
    context: np.ndarray  # (rows,): the sum of the columns' curves
    atoms: np.ndarray  # (rows, n_atoms): 0 where an atom is not active


def activate(drive: np.ndarray, k: int) -> np.ndarray:
    """`drive` (n_atoms, rows) where it is positive and among its row's `k` largest, and else 0."""
    active = np.maximum(drive, 0)
    if k < len(drive):
        np.put_along_axis(active, np.argpartition(drive, -k, axis=0)[:-k], 0, axis=0)
    return active


@dataclass(frozen=True)
class RiskScore:
    """Computes in float64, so that rounding, which varies with the batch, does not show."""

    baseline: np.ndarray  # (1,)
    context: np.ndarray  # (n_inputs,)
    encoder: np.ndarray  # (n_atoms, n_inputs)
    bias: np.ndarray  # (n_atoms,)
    head: np.ndarray  # (n_atoms,)
    k: np.ndarray  # (1,): the most atoms that a row may have. At n_atoms, the logit has no jumps.
    ramps: Ramps = field(default_factory=Ramps)

    def batches(self, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Some rows of `x`, their inputs (n_inputs, rows) and their atoms' drive (n_atoms, rows)."""
        for start in range(0, len(x), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            inputs = self.ramps.inputs(x[rows])
            yield rows, inputs, self.encoder @ inputs + self.bias[:, None]

    def atom_sum(self, drive: np.ndarray) -> np.ndarray:
        return self.head @ activate(drive, self.k[0])

    def logit(self, x: np.ndarray) -> np.ndarray:
        """Features (rows, n_features) -> (rows,)."""
        logit = np.empty(len(x))
        for rows, inputs, drive in self.batches(x):
            logit[rows] = self.baseline + self.context @ inputs + self.atom_sum(drive)
        return logit

    def risk(self, x: np.ndarray) -> np.ndarray:
        return special.expit(self.logit(x))

    def terms(self, x: np.ndarray) -> Terms:
        """Features (rows, n_features) -> the terms that, with `baseline`, sum to the logit."""
        terms = Terms(np.empty(len(x)), np.empty((len(x), len(self.head))))
        for rows, inputs, drive in self.batches(x):
            terms.context[rows] = self.context @ inputs
            terms.atoms[rows] = activate(drive, self.k[0]).T * self.head
        return terms

    def effects(self, x: np.ndarray, usual: np.ndarray, owners: np.ndarray, n_columns: int) -> np.ndarray:
        """What the logit loses (rows, n_columns) when one column takes its features from `usual` (n_features,).

        `owners` (n_features,) is each feature's column.
        """
        effects, owners = np.zeros((n_columns, len(x))), self.ramps.owners(owners)
        typical, is_limited = self.ramps.inputs(usual[None]), self.k[0] < len(self.head)
        columns = []
        for column in np.unique(owners):
            own = np.flatnonzero(owners == column)
            # A column moves only the atoms that read it, unless they compete for k places.
            moved = np.flatnonzero(self.encoder[:, own].any(1) | is_limited)
            columns.append((column, own, moved, self.encoder[np.ix_(moved, own)]))
        for rows, inputs, drive in self.batches(x):
            away, active = inputs - typical, activate(drive, self.k[0])
            for column, own, moved, encoder in columns:
                change = away[own]
                lost = active[moved] - activate(drive[moved] - encoder @ change, self.k[0])
                effects[column, rows] = self.context[own] @ change + self.head[moved] @ lost
        return effects.T


def from_stored(record: dict[str, Any]) -> RiskScore:
    """A format 1 score is one with no ramps."""
    fields: dict[str, Any] = record | {"ramps": Ramps(**record.get("ramps", {}))}
    return RiskScore(**fields)

"""The interface of a way to find kinds. `by_cases.py` has the default one, and `finders/cofiring.py` the paper's."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.discovery.confirm import Assignment
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.discovery.membership import Membership
from hhsae_lightning.fitted import Fitted


class Resample(NamedTuple):
    """What a method finds when some of its rows are left out. Each array is (rows,), with NONE for no cluster."""

    seen: np.ndarray  # bool: the rows that were not left out
    clusters: np.ndarray
    out_of_fold: np.ndarray  # the same, as far as can be told of a row without having seen its label


class Method(ABC):
    """It is set up on training and validation rows, and never looks at a test row."""

    fitted: Fitted
    part: Part  # the rows that it finds kinds in
    rows: Rows  # the same as arrays, where `y` marks the cohort if there is one
    logits: np.ndarray | None = None  # (rows,): out-of-fold scores, if it has any

    @abstractmethod
    def fit(self) -> Membership:
        """From all of its rows. Its detectors are numbered from 0, and there are none if nothing was found."""

    @cached_property
    @abstractmethod
    def resamples(self) -> list[Resample]:
        """The clusters, found again. In the first `FOLDS` of these, every row is left out once."""

    @abstractmethod
    def confirming_rows(self, kinds: Kinds) -> tuple[str, Assignment]:
        """How its kinds are confirmed, and on which rows: "test" or "validation". "cross_fit" adds the folds."""


def cohort_rows(part: Part, cohort: str | None) -> Rows:
    """The rows with their cells. Their cases are those of the `cohort`, or else the positives."""
    y = in_cohort(part, cohort, "discovery.cohort").astype(np.int64)
    return Rows(part.preprocessor.expand(part.cells), y, part.weights, part.groups, part.cells)


def raised(base: float, lift: float) -> float:
    """`lift` times a base rate; but at most halfway to 1, since a common cohort allows no large lift."""
    return min(lift * base, (1 + base) / 2)


def column_means(matrix: sparse.csr_matrix) -> np.ndarray:
    return np.asarray(matrix.sum(0)).ravel() / max(matrix.shape[0], 1)

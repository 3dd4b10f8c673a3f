"""Which kind a row is of, before an analyst's own rules are applied."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from hhsae_lightning.fitted import Fitted
from hhsae_lightning.risk.score import RiskScore, from_stored

NONE = -1  # in place of a kind's number or a cluster's
DROPPED = -2  # a kind that an analyst dropped, which retraining leaves out again
LIKENESS_UNIT = 10.0


def tally(clusters: np.ndarray, count: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Rows, or summed `weights`, per cluster (count,). `clusters` is (rows,), with NONE for no cluster."""
    return np.bincount(clusters + 1, weights, count + 1)[1:]


@dataclass(frozen=True)
class Membership(ABC):
    """Has a detector, such as a motif, for each cluster that was found. After a merge, several stand for one kind."""

    numbers: list[int] = field(default_factory=list, kw_only=True)  # each detector's kind, NONE or DROPPED

    @abstractmethod
    def strongest(self, fitted: Fitted, x: np.ndarray, risk_logit: np.ndarray | None = None) -> np.ndarray:
        """The detector that takes each of the rows `x`, or NONE -> (rows,). `risk_logit` only saves working it out."""

    def assign(self, fitted: Fitted, x: np.ndarray, risk_logit: np.ndarray | None = None) -> np.ndarray:
        """The number of each row's kind, NONE or DROPPED -> (rows,)."""
        if not self.numbers:
            return np.full(len(x), NONE)
        return np.array([*self.numbers, NONE])[self.strongest(fitted, x, risk_logit)]

    def renumbered(self, changes: dict[int, int]) -> Self:
        return replace(self, numbers=[changes.get(number, number) for number in self.numbers])


@dataclass(frozen=True)
class Direction:
    """A group of motifs that fire together."""

    motifs: list[int]
    # A row's strength is `x @ template + offset`; with no template, the summed activation of the motifs.
    template: list[float] | None = None
    offset: float = 0.0
    threshold: float = 0.0


def strengths(x: np.ndarray, motifs: sparse.csr_matrix, directions: list[Direction]) -> np.ndarray:
    """(rows, n_directions), from features (rows, n_features) and their motifs (rows, n_motifs)."""
    if directions[0].template is None:
        return np.hstack([np.asarray(motifs[:, direction.motifs].sum(1)) for direction in directions])
    return x @ np.array([d.template for d in directions], np.float32).T + [d.offset for d in directions]


def winners(strength: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    best = strength.argmax(1)
    return np.where(strength.max(1) > thresholds[best], best, NONE)


def strongest_direction(x: np.ndarray, motifs: sparse.csr_matrix, directions: list[Direction]) -> np.ndarray:
    """Each row's strongest direction if that passes its threshold, else NONE -> (rows,)."""
    if not directions:
        return np.full(len(x), NONE)
    return winners(strengths(x, motifs, directions), np.array([direction.threshold for direction in directions]))


@dataclass(frozen=True)
class ByDirection(Membership):
    """The paper's membership, and that of every model of format 1."""

    directions: list[Direction]

    def strongest(self, fitted: Fitted, x: np.ndarray, risk_logit: np.ndarray | None = None) -> np.ndarray:
        return strongest_direction(x, fitted.encode(x).motifs, self.directions)


def likeness(x: np.ndarray, prototypes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """How much rows (rows, n_features) are like any of the prototypes of a case -> (rows,). The tails are damped."""
    return np.arcsinh(special.logsumexp(x @ prototypes.T + offsets, axis=1) / LIKENESS_UNIT)


@dataclass(frozen=True)
class Gate:
    """Lets through the rows that look like cases."""

    score: RiskScore
    is_risk: bool  # `score` is the model's own risk score, so a caller may have its logits already
    cut: float
    # Trees miss a signal that is spread thinly over many columns. Prototypes in the residual join where that is so.
    prototypes: np.ndarray  # (n or 0, n_features)
    offsets: np.ndarray  # (n or 0,)
    blend: np.ndarray  # (3,): the weights of the score's logit and of the likeness, and an offset

    def logit(self, x: np.ndarray, risk_logit: np.ndarray | None = None) -> np.ndarray:
        logit = risk_logit if self.is_risk and risk_logit is not None else self.score.logit(x)
        if not len(self.prototypes):
            return logit
        return self.blend[0] * logit + self.blend[1] * likeness(x, self.prototypes, self.offsets) + self.blend[2]


@dataclass(frozen=True)
class Sorter:
    """A linear classifier of the groups."""

    weights: np.ndarray  # (n_groups, n_features)
    offsets: np.ndarray  # (n_groups,)

    def groups(self, x: np.ndarray) -> np.ndarray:
        return (x @ self.weights.T + self.offsets).argmax(1)


@dataclass(frozen=True)
class ByGate(Membership):
    """The default membership: a row that passes the gate is in the group that the sorter picks."""

    gate: Gate
    sorter: Sorter

    def strongest(self, fitted: Fitted, x: np.ndarray, risk_logit: np.ndarray | None = None) -> np.ndarray:
        passed, groups = self.gate.logit(x, risk_logit) > self.gate.cut, np.full(len(x), NONE)
        groups[passed] = self.sorter.groups(x[passed])
        return groups


def membership_from_stored(record: dict[str, Any]) -> Membership:
    if "directions" in record:
        return ByDirection([Direction(**direction) for direction in record["directions"]], numbers=record["numbers"])
    gate = record["gate"] | {"score": from_stored(record["gate"]["score"])}
    return ByGate(Gate(**gate), Sorter(**record["sorter"]), numbers=record["numbers"])

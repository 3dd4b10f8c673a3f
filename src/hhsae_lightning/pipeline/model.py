"""The whole fitted model."""

from dataclasses import dataclass, field
from typing import Any

from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.evaluation.drift import Census
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.reading.labels import Label
from hhsae_lightning.risk.score import RiskScore
from hhsae_lightning.synthesis.blueprint import Blueprint


@dataclass(frozen=True)
class Model:
    fitted: Fitted
    label: Label
    census: Census
    id: str | None = None
    simulated: bool = False
    risk: RiskScore | None = None
    kinds: Kinds | None = None  # None until discovery has run
    blueprint: Blueprint | None = None
    figures: dict[str, float] = field(default_factory=dict)  # on held-out rows, for a later check to compare with
    estimator: dict[str, Any] = field(default_factory=dict)  # its parameters and classes, to rebuild one
    group: str | None = None  # columns of the training table, which newly labelled rows may have too
    time: str | None = None

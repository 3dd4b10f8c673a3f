"""The whole fitted model."""

from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.drift import Histograms
from hhsae_lightning.evaluation.unusual import Unusual
from hhsae_lightning.logs.recipe import History
from hhsae_lightning.model.tuned import AnyNetwork, TunedNetwork
from hhsae_lightning.reading.labels import NO_LABEL, Label

if TYPE_CHECKING:
    from hhsae_lightning.synthesis.sampler import Sampler


def check_threshold(threshold: object) -> None:
    if threshold is not None and not (isinstance(threshold, Real) and 0 < float(threshold) < 1):
        raise UserError(f"threshold is {threshold!r}. Give a risk between 0 and 1, such as 0.3.")


@dataclass(frozen=True)
class ModelFigures:
    """How the model did on held-out rows, for a later check to compare with. None is a figure that is not known."""

    rate: float | None = None  # of cases
    auc: float | None = None
    auc_low: float | None = None
    auc_high: float | None = None
    auprc: float | None = None
    auprc_low: float | None = None
    auprc_high: float | None = None
    calibration_error: float | None = None
    calibrating_cases: float | None = None  # how many cases the level of the risks rests on
    cases: int | None = None  # or rows of the cohort
    unexplained: int | None = None  # of those, in no kind
    on_validation: bool | None = None  # there were no test rows, so the risk was measured on rows that guided it


@dataclass(frozen=True)
class Model:
    preprocessor: Preprocessor
    network: AnyNetwork  # gives the atoms, the motifs and, by default, the risk
    label: Label
    reference: Histograms  # of the training rows, from which drift is measured
    gives_risk: bool = False  # the logit of `network` is the model's risk
    risk_network: TunedNetwork | None = None  # only where `network` serves a cohort, or the paper's modules
    kinds: Kinds | None = None  # None until discovery has run
    sampler: "Sampler | None" = None  # all that sampling needs
    unusual: Unusual | None = None  # None in formats 1 and 2
    figures: ModelFigures = field(default_factory=ModelFigures)
    estimator: dict[str, Any] = field(default_factory=dict)  # its parameters and classes, to rebuild one
    overrides: list[str] = field(default_factory=list)  # what was typed to train it, which an advised retrain repeats
    simulated: bool = False
    threshold: float | None = None  # a row is flagged from this risk on
    protected: list[str] = field(default_factory=list)  # columns that it never reads
    partial_labels: bool = False  # most training rows had none, so no precision is known
    only_ranks: bool = False  # nor was the share of cases given, so the risks have no level
    asked: list[int] = field(default_factory=list)  # short hashes of the rows that a search has asked about
    history: History | None = None  # how the columns of a log were made
    # Columns of the training table, which newly labelled rows may have too.
    id: str | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None

    @property
    def risk(self) -> TunedNetwork | None:
        """The network that gives the risk, if the model has one."""
        return self.network if self.gives_risk and isinstance(self.network, TunedNetwork) else self.risk_network

    def needs_cases(self, use: str) -> None:
        if self.label == NO_LABEL:
            raise UserError(f"{use} needs a model of a rare event, and this one had no label. Train with data.label.")

    def at(self, threshold: float | None) -> "Model":
        """With a threshold that was set by hand, if one was."""
        if threshold is None:
            return self
        check_threshold(threshold)
        if self.risk is None:
            raise UserError("A threshold cuts the risk, and this model has no risk score. Train with the risk stage.")
        return replace(self, threshold=float(threshold))

    def assign(self, cells: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
        """The number of each row's kind, or NONE -> (rows,). `x` only saves expanding the `cells`."""
        return (self.kinds or Kinds()).assign(self.network, self.preprocessor, cells, x)

    def assign_part(self, part: Part) -> np.ndarray:
        """As `assign`, a batch at a time, so that a large part's features are never all held."""
        return np.concatenate([self.assign(batch.cells) for batch in part.batches()])

    def rebuild(self, vectors: np.ndarray) -> np.ndarray:
        """For a model whose whole input is a vector: what the context and the atoms make of each (rows, width)."""
        column, network = self.preprocessor.uncut, self.network
        assert column is not None
        x = column.project(vectors)
        return column.restore(x - network.autoencoder.residual(x) + network.atom_codes(x) @ network.atom_decoder)

    def histograms(self, cells: np.ndarray) -> Histograms:
        return Histograms.of(self.preprocessor, cells, self.network.atom_codes(self.preprocessor.expand(cells)))

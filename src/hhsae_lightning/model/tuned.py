"""The network that gives every answer. One dictionary of atoms rebuilds the residual, gives the risk, and feeds motifs.

inputs = the features, and ramps on them
atoms  = relu(inputs @ encoder.T + bias)
logit  = baseline + inputs @ curves + atoms @ head
motifs = atoms @ motif_weights.T + motif_bias
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hhsae_lightning.model.autoencoder import Autoencoder, Codes, highest, to_sparse, unit
from hhsae_lightning.model.settings import Shape

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from hhsae_lightning.model.activations import Activation

BATCH_FLOATS = 1 << 18  # few enough for a batch's inputs to stay in the processor's cache
ALIGNED = 0.5  # the cosine from which an atom reads what it decodes to
FLATTEST = 0.5  # an atom with a lesser slope is turned as if it had this one, or rows would go far out
RAMPS = ("ramp_features", "ramp_starts", "ramp_ends")
WEIGHTS = ("encoder", "bias", "decoder", "baseline", "curves", "head", "motif_weights", "motif_bias")


class Output(NamedTuple):
    inputs: np.ndarray  # (rows, n_inputs)
    gates: np.ndarray  # (rows, n_atoms)
    atoms: np.ndarray  # (rows, n_atoms)
    logit: np.ndarray  # (rows,)
    motifs: np.ndarray  # (rows, n_motifs). One fires above 0, and the difference of two is the log odds of their kinds.


def compressed(dense: Iterable[np.ndarray]) -> "csr_matrix":
    from scipy import sparse  # training needs only torch and lightning

    return sparse.vstack([sparse.csr_matrix(batch.astype(np.float32)) for batch in dense], format="csr")


@dataclass(frozen=True, eq=False)
class TunedNetwork:
    """`risk/tuning.py` tunes it in torch. It answers in NumPy, in float64, so that a batch's rounding does not show."""

    autoencoder: Autoencoder  # that it started from, whose context it keeps
    # A ramp rises from 0 to 1 while one feature goes from its start to its end. A sum of ramps can draw any curve.
    ramp_features: np.ndarray  # (n_ramps,), int64
    ramp_starts: np.ndarray  # (n_ramps,)
    ramp_ends: np.ndarray  # (n_ramps,)
    encoder: np.ndarray  # (n_atoms, n_inputs)
    bias: np.ndarray  # (n_atoms,)
    decoder: np.ndarray  # (n_atoms, n_features)
    baseline: np.ndarray  # (1,)
    curves: np.ndarray  # (n_inputs,)
    head: np.ndarray  # (n_atoms,); 0 for an atom that has no part in the risk
    motif_weights: np.ndarray  # (n_motifs, n_atoms), never negative
    motif_bias: np.ndarray  # (n_motifs,)
    k: int | None = None  # the most atoms that a row may have
    activation: "Activation | None" = None  # a user's own, in the place of relu
    context: bool = False  # the background of a user's subclass joins the inputs; a linear one has no need to
    n_motifs: int | None = None  # the width that a user gave the motifs; by default there is one for each cluster

    def __post_init__(self) -> None:
        vars(self).update({name: np.array(getattr(self, name), float) for name in (*RAMPS[1:], *WEIGHTS)})

    def only(self, atoms: np.ndarray) -> "TunedNetwork":
        """With just the `atoms`, given by a mask or by their numbers; or whole, if they depend on the others."""
        if not self.atoms_are_independent:
            return self
        kept: Mapping = {name: getattr(self, name)[atoms] for name in ("encoder", "bias", "decoder", "head")}
        return replace(self, **kept, motif_weights=self.motif_weights[:, atoms])

    @property
    def atoms_are_independent(self) -> bool:
        """Whether an atom's activation follows from its own gate alone."""
        return self.k is None and self.activation is None

    # The computation

    def inputs(self, x: np.ndarray, dtype: Any = float) -> np.ndarray:
        """Features (rows, n_features) -> (rows, n_inputs)."""
        x, starts = x.astype(dtype, copy=False), self.ramp_starts.astype(dtype)
        ramps = (x.take(self.ramp_features, 1) - starts) / (self.ramp_ends.astype(dtype) - starts)
        background = [x - self.autoencoder.residual(x)] if self.context else []
        return np.hstack([x, ramps.clip(0, 1, ramps), *background])

    @cached_property
    def input_features(self) -> np.ndarray:
        """The feature that each input (n_inputs,) is made from."""
        own = np.arange(self.decoder.shape[1])
        return np.r_[own, self.ramp_features, own][: len(self.curves)]

    def gates(self, inputs: np.ndarray) -> np.ndarray:
        """-> (rows, n_atoms)"""
        return inputs @ self.encoder.T + self.bias

    def fire(self, gates: np.ndarray) -> np.ndarray:
        """Gates -> atoms, both (rows, n_atoms)."""
        if self.atoms_are_independent:
            return np.maximum(gates, 0)
        import torch

        from hhsae_lightning.model.activations import activate

        return activate(torch.tensor(gates), self.k, self.activation).numpy()

    def __call__(self, inputs: np.ndarray) -> Output:
        atoms = self.fire(gates := self.gates(inputs))
        logit = self.baseline + inputs @ self.curves + atoms @ self.head
        return Output(inputs, gates, atoms, logit, atoms @ self.motif_weights.T + self.motif_bias)

    # On features, as `Autoencoder`

    def batches(self, x: np.ndarray) -> Iterator[Output]:
        """The outputs for the features `x` (rows, n_features), in at least one batch."""
        size = max(BATCH_FLOATS // max(self.encoder.shape), 32)
        return (self(self.inputs(x[start : start + size])) for start in range(0, max(len(x), 1), size))

    def logit(self, x: np.ndarray) -> np.ndarray:
        """Features (rows, n_features) -> the log odds of being a case (rows,)."""
        return np.concatenate([out.logit for out in self.only(self.head != 0).batches(x)])

    def motifs(self, x: np.ndarray) -> np.ndarray:
        """Features (rows, n_features) -> (rows, n_motifs), before they are cut off at 0."""
        return np.concatenate([out.motifs for out in self.only(self.motif_weights.sum(0) > 0).batches(x)])

    def atom_codes(self, x: np.ndarray) -> "csr_matrix":
        return compressed(out.atoms for out in self.batches(x))

    def motif_codes(self, x: np.ndarray) -> "csr_matrix":
        """The activations of all the motifs, even where `encode` is set to give fewer."""
        return compressed([self.motifs(x).clip(0)])

    def encode(self, x: np.ndarray) -> Codes:
        """Features (rows, n_features) -> the three tiers."""
        motifs, shape = self.motifs(x).astype(np.float32), self.shape
        strongest = highest(motifs, min(shape.k_motifs, motifs.shape[1]))
        return Codes(self.autoencoder.context(x), self.atom_codes(x), to_sparse([strongest], shape.n_motifs))

    def mean_drive(self, x: np.ndarray) -> np.ndarray:
        """The mean over the rows `x` of what each feature adds to each atom -> (n_atoms, n_features)."""
        inputs = sum(self.inputs(batch).sum(0) for batch in np.array_split(x, len(x) // 2048 + 1)) / len(x)
        drive = np.zeros_like(self.decoder)
        np.add.at(drive.T, self.input_features, (self.encoder * inputs).T)
        return drive

    @property
    def shape(self) -> Shape:
        """The sizes of what `encode` gives."""
        shape, n_motifs = self.autoencoder.shape, len(self.motif_bias) if self.n_motifs is None else self.n_motifs
        return replace(shape, n_atoms=len(self.bias), n_motifs=n_motifs, k_motifs=min(shape.k_motifs, n_motifs))

    @cached_property
    def atom_decoder(self) -> np.ndarray:
        """(n_atoms, n_features): the atoms times this rebuild the residual."""
        return self.decoder.astype(np.float32)

    @cached_property
    def atom_directions(self) -> np.ndarray:
        """(n_atoms, n_features), unit rows."""
        return unit(self.decoder).astype(np.float32)

    @cached_property
    def atom_steps(self) -> np.ndarray:
        """(n_atoms, n_features): the change of a row that turns each atom up by one unit.

        That is the atom's direction, unless tuning has made it read something else. Then it follows the encoder.
        """
        apart = 2 * np.eye(self.shape.n_features)
        high, low = (self.gates(self.inputs(rows)).T for rows in (apart, -apart))
        slopes = (high - low) / 4
        steps = (unit(slopes) / np.linalg.norm(slopes, axis=1, keepdims=True).clip(FLATTEST)).astype(np.float32)
        reads_own = (unit(slopes) * self.atom_directions).sum(1, keepdims=True) > ALIGNED
        return np.where(reads_own | ~steps.any(1, keepdims=True), self.atom_directions, steps)

    @cached_property
    def motif_atoms(self) -> np.ndarray:
        """(n_motifs, n_atoms), unit rows."""
        return unit(self.motif_weights).astype(np.float32)


AnyNetwork = Autoencoder | TunedNetwork

"""The network once it is tuned. One dictionary of atoms rebuilds the residual, gives the risk, and feeds the motifs.

inputs = the features, and ramps on them
atoms  = relu(inputs @ encoder.T + bias)
logit  = baseline + inputs @ curves + atoms @ head
motifs = atoms @ motif_weights.T + motif_bias
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from hhsae_lightning.model.activations import Activation, TopK
from hhsae_lightning.model.network import Network

BATCH_FLOATS = 1 << 18  # few enough for a batch's inputs to stay in the processor's cache


@dataclass(frozen=True, eq=False)
class TunedNetwork:
    """It is tuned in float32, and used in float64, so that rounding, which varies with the batch, does not show."""

    # A ramp rises from 0 to 1 while one feature goes from its start to its end. A sum of ramps can draw any curve.
    ramp_features: Tensor  # (n_ramps,), int64
    ramp_starts: Tensor  # (n_ramps,)
    ramp_ends: Tensor  # (n_ramps,)
    encoder: Tensor  # (n_atoms, n_inputs)
    bias: Tensor  # (n_atoms,)
    decoder: Tensor  # (n_atoms, n_features)
    baseline: Tensor  # (1,)
    curves: Tensor  # (n_inputs,)
    head: Tensor  # (n_atoms,); 0 for an atom that has no part in the risk
    motif_weights: Tensor  # (n_motifs, n_atoms), never negative
    motif_bias: Tensor  # (n_motifs,)
    k: int | None = None  # the most atoms that a row may have
    activation: Activation | None = None  # a user's own, in the place of relu
    context: Network | None = None  # a user's subclass. Its background joins the inputs; a linear one has no need to

    def inputs(self, x: Tensor) -> Tensor:
        """Features (rows, n_features) -> (rows, n_inputs)."""
        x = x.to(self.encoder.dtype)
        ramps = x.index_select(1, self.ramp_features).sub_(self.ramp_starts).div_(self.ramp_ends - self.ramp_starts)
        background = [] if self.context is None else [x - self.context(x.float()).residual]
        return torch.cat([x, ramps.clamp_(0, 1), *background], dim=1)

    def gates(self, inputs: Tensor) -> Tensor:
        """-> (rows, n_atoms)"""
        return F.linear(inputs, self.encoder, self.bias)

    def fire(self, gates: Tensor) -> Tensor:
        """Gates -> atoms, both (rows, n_atoms)."""

        def activate(some: Tensor) -> Tensor:
            return some.relu() if self.activation is None else self.activation(some.float()).to(some.dtype)

        if self.k is None or not (self.activation is None or isinstance(self.activation, TopK)):
            return activate(gates)
        highest, chosen = gates.topk(self.k)
        return torch.zeros_like(gates).scatter(1, chosen, activate(highest))

    def logit_from(self, inputs: Tensor, atoms: Tensor) -> Tensor:
        """-> (rows,)"""
        return self.baseline + inputs @ self.curves + atoms @ self.head

    def motifs_from(self, atoms: Tensor) -> Tensor:
        """-> (rows, n_motifs). A motif fires above 0, and the difference of two is the log odds of their kinds."""
        return F.linear(atoms, self.motif_weights, self.motif_bias)

    def batches(self, x: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """The inputs and the atoms of the features `x` (rows, n_features), in at least one batch."""
        size = max(BATCH_FLOATS // max(self.encoder.shape), 32)
        for start in range(0, max(len(x), 1), size):
            inputs = self.inputs(torch.tensor(x[start : start + size]))
            yield inputs, self.fire(self.gates(inputs))

    def logit(self, x: np.ndarray) -> np.ndarray:
        """Features (rows, n_features) -> the log odds of being a case (rows,)."""
        needed = self.only(self.head != 0)
        return torch.cat([needed.logit_from(*batch) for batch in needed.batches(x)]).numpy()

    def motifs(self, x: np.ndarray) -> np.ndarray:
        """Features (rows, n_features) -> `motifs_from` their atoms."""
        needed = self.only(self.motif_weights.any(0))
        return torch.cat([needed.motifs_from(atoms) for _, atoms in needed.batches(x)]).numpy()

    @property
    def atoms_are_independent(self) -> bool:
        """Whether an atom's activation follows from its own gate alone."""
        return self.k is None and self.activation is None

    def only(self, atoms: Tensor) -> "TunedNetwork":
        """With just the `atoms`, given by a mask or by their numbers; or whole, if they depend on the others."""
        if not self.atoms_are_independent:
            return self
        kept = {name: getattr(self, name)[atoms] for name in ("encoder", "bias", "decoder", "head")}
        return replace(self, **kept, motif_weights=self.motif_weights[:, atoms])

    def owners(self, owners: np.ndarray) -> np.ndarray:
        """The column of each feature (n_features,) -> that of each input (n_inputs,), and -1 for a background's."""
        own = np.r_[owners, owners[self.ramp_features.cpu().numpy()]]
        return np.pad(own, (0, len(self.curves) - len(own)), constant_values=-1)

    def to(self, device: str | torch.device, dtype: torch.dtype) -> "TunedNetwork":
        """A copy, in which nothing needs a gradient."""
        moved: dict = {}
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                moved[name] = value.detach().to(device, dtype if value.is_floating_point() else None, copy=True)
            elif isinstance(value, torch.nn.Module):
                moved[name] = deepcopy(value).to(device).eval().requires_grad_(False)
        return replace(self, **moved)

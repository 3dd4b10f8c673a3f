"""The two sparse tiers: an encoder, an activation and a decoder each."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hhsae_lightning.errors import UserError
from hhsae_lightning.model.activations import Activation, Firing, GatedTopK, TopK
from hhsae_lightning.model.sparse import SparseCode, combine, is_small, take

MakeActivation = Callable[[int, int], Activation]  # from the number of units, and k


class Tier(nn.Module):
    encoder: nn.Parameter

    def __init__(
        self, n_inputs: int, n_units: int, k: int, activation: MakeActivation, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.k = k
        self.activation = activation(n_units, k) if n_units else TopK(0, 0)
        if not isinstance(self.activation, Activation):
            raise UserError("model.activation must name a subclass of hhsae_lightning.Activation.")
        self.gated = isinstance(self.activation, GatedTopK)
        self.decoder = nn.Parameter(F.normalize(torch.randn(n_units, n_inputs, generator=generator), dim=1))
        self.gate_bias = nn.Parameter(torch.zeros(n_units))
        # Every stored model has these two, though only a gated one uses them.
        self.log_scale = nn.Parameter(torch.zeros(n_units), requires_grad=self.gated)
        self.magnitude_bias = nn.Parameter(torch.zeros(n_units), requires_grad=self.gated)

    def every_drive(self, inputs: Any) -> Tensor:
        """Every unit's encoder output -> (batch, n_units)."""
        raise NotImplementedError

    def strongest(self, inputs: Any) -> tuple[Tensor, Tensor]:
        """The encoder outputs and indices, each (batch, k), of the units with the highest gates."""
        drive = self.every_drive(inputs)
        indices = (drive + self.gate_bias).detach().topk(self.k, sorted=False).indices
        return drive.gather(1, indices), indices

    def forward(self, inputs: Any) -> Firing:
        return self.activation.fire(self, inputs)


class AtomTier(Tier):
    """Reads dense rows (batch, n_features). `encoder` is (n_atoms, n_features)."""

    def __init__(
        self, n_inputs: int, n_units: int, k: int, activation: MakeActivation, generator: torch.Generator
    ) -> None:
        super().__init__(n_inputs, n_units, k, activation, generator)
        self.encoder = nn.Parameter(self.decoder.detach().clone())
        self.bf16 = False  # while training, rank the gates in bf16; values stay in full precision

    def every_drive(self, inputs: Tensor) -> Tensor:
        return inputs @ self.encoder.T

    @torch.no_grad()
    def drives(self, rows: Tensor, out: Tensor | None = None) -> Tensor:
        """Every encoder output of `rows` -> (batch, n_atoms), only to rank by. The one dense step."""
        if self.bf16 and self.training:
            rough = F.linear(rows.bfloat16(), self.encoder.bfloat16())
            return rough.float() if out is None else out.copy_(rough)
        return torch.mm(rows, self.encoder.T, out=out)

    def scores(self, rows: Tensor) -> Tensor:
        """Every gate of `rows` -> (batch, n_atoms), with no gradient."""
        return self.drives(rows).add_(self.gate_bias.detach())

    def drive(self, rows: Tensor, indices: Tensor) -> Tensor:
        """Encoder outputs of the atoms `indices` (batch, k) -> (batch, k)."""
        return (take(self.encoder, indices) * rows.unsqueeze(1)).sum(2)

    def strongest(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if is_small(self.encoder):
            return super().strongest(inputs)
        indices = self.scores(inputs).topk(self.k, sorted=False).indices
        return self.drive(inputs, indices), indices


class MotifTier(Tier):
    """Reads atoms. `encoder` is (n_atoms, n_motifs), so that an active atom is one row of it."""

    def __init__(
        self, n_inputs: int, n_units: int, k: int, activation: MakeActivation, generator: torch.Generator
    ) -> None:
        super().__init__(n_inputs, n_units, k, activation, generator)
        self.encoder = nn.Parameter(self.decoder.detach().T.clone(memory_format=torch.contiguous_format))
        if not n_units:
            self.requires_grad_(False)  # or DDP would wait for their gradients

    def every_drive(self, inputs: SparseCode) -> Tensor:
        return combine(inputs, self.encoder)

    def forward(self, inputs: SparseCode) -> Firing:
        if self.k == 0:
            return Firing(inputs.values[:, :0], inputs.indices[:, :0], inputs.values[:, :0])
        return super().forward(inputs)

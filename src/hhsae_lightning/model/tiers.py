"""Sparse codes, and the gated top-k tiers that make and decode them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Below this many inputs, the cast to bf16 costs more than the product saves.
BF16_FROM = 128


class SparseCode(NamedTuple):
    """The k chosen units of each row. All others are zero, as is a chosen unit whose gate is shut."""

    values: Tensor  # (batch, k), float
    indices: Tensor  # (batch, k), int64


class Firing(NamedTuple):
    code: SparseCode
    gates: Tensor  # (batch, k): relu of the chosen units' gates, for the auxiliary loss


def take(table: Tensor, indices: Tensor) -> Tensor:
    """Rows of `table` (n, ...) at `indices` (batch, k) -> (batch, k, ...)."""
    return table.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def combine(code: SparseCode, table: Tensor) -> Tensor:
    """`code @ table`, touching k rows of `table` (n, width) per row -> (batch, width)."""
    if table.is_cuda:
        # embedding_bag's CUDA backward sorts, which costs dozens of launches.
        return (code.values.unsqueeze(2) * take(table, code.indices)).sum(1)
    return F.embedding_bag(code.indices, table, per_sample_weights=code.values, mode="sum")


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).major >= 8
    return torch.cpu._is_avx512_bf16_supported()


class Tier(nn.Module):
    """Gated top-k units that share one encoder between gate and magnitude."""

    encoder: nn.Parameter

    def __init__(self, n_inputs: int, n_units: int, k: int, gated: bool, generator: torch.Generator) -> None:
        super().__init__()
        self.k, self.gated = k, gated
        self.decoder = nn.Parameter(F.normalize(torch.randn(n_units, n_inputs, generator=generator), dim=1))
        self.gate_bias = nn.Parameter(torch.zeros(n_units))
        self.log_scale = nn.Parameter(torch.zeros(n_units))
        self.magnitude_bias = nn.Parameter(torch.zeros(n_units))

    def fire(self, drive: Tensor, indices: Tensor) -> Firing:
        """Activations of the units `indices` (batch, k), whose encoder outputs are `drive` (batch, k)."""
        gates = F.relu(drive + take(self.gate_bias, indices))
        if not self.gated:
            return Firing(SparseCode(gates, indices), gates)
        size = torch.addcmul(take(self.magnitude_bias, indices), take(self.log_scale, indices).exp(), drive)
        return Firing(SparseCode(F.relu(size) * (gates > 0), indices), gates)


class AtomTier(Tier):
    """Reads dense rows. `encoder` is (n_atoms, n_features)."""

    def __init__(self, n_inputs: int, n_units: int, k: int, gated: bool, generator: torch.Generator) -> None:
        super().__init__(n_inputs, n_units, k, gated, generator)
        self.encoder = nn.Parameter(self.decoder.detach().clone())
        self.bf16 = False  # while training, rank the gates in bf16; values stay in full precision

    @torch.no_grad()
    def drives(self, rows: Tensor, out: Tensor | None = None) -> Tensor:
        """Every encoder output of `rows` (batch, n_features) -> (batch, n_atoms), to rank by. The only dense step."""
        if self.bf16 and self.training:
            rough = F.linear(rows.bfloat16(), self.encoder.bfloat16())
            return rough.float() if out is None else out.copy_(rough)
        return torch.mm(rows, self.encoder.T, out=out)

    def scores(self, rows: Tensor) -> Tensor:
        """Every gate of `rows` (batch, n_features) -> (batch, n_atoms)."""
        return self.drives(rows).add_(self.gate_bias.detach())

    def drive(self, rows: Tensor, indices: Tensor) -> Tensor:
        """Encoder outputs of the atoms `indices` (batch, k) -> (batch, k)."""
        return (take(self.encoder, indices) * rows.unsqueeze(1)).sum(2)

    def forward(self, rows: Tensor) -> Firing:
        indices = self.scores(rows).topk(self.k, sorted=False).indices
        return self.fire(self.drive(rows, indices), indices)


class MotifTier(Tier):
    """Reads atoms. `encoder` is (n_atoms, n_motifs), so that an active atom is one row of it."""

    def __init__(self, n_inputs: int, n_units: int, k: int, gated: bool, generator: torch.Generator) -> None:
        super().__init__(n_inputs, n_units, k, gated, generator)
        self.encoder = nn.Parameter(self.decoder.detach().T.clone(memory_format=torch.contiguous_format))

    def forward(self, atoms: SparseCode) -> Firing:
        if self.k == 0:
            return Firing(SparseCode(atoms.values[:, :0], atoms.indices[:, :0]), atoms.values[:, :0])
        drive = combine(atoms, self.encoder)  # (batch, n_motifs)
        indices = (drive + self.gate_bias).detach().topk(self.k, sorted=False).indices
        return self.fire(drive.gather(1, indices), indices)

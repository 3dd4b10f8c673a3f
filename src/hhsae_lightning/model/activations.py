"""How a tier turns its gates into sparse activations. Each tier has an instance of its own."""

import math
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hhsae_lightning.model.parts import DEFINED, name_of
from hhsae_lightning.model.sparse import SparseCode, take


class Units(Protocol):
    """What an activation reads from its tier. A unit's *drive* is its encoder output, before any bias."""

    gate_bias: nn.Parameter
    log_scale: nn.Parameter
    magnitude_bias: nn.Parameter

    def every_drive(self, inputs: Any) -> Tensor: ...

    def strongest(self, inputs: Any) -> tuple[Tensor, Tensor]: ...


class Firing(NamedTuple):
    """A tier's activations. `slots` is k for the top-k activations, and every unit for the others."""

    values: Tensor  # (batch, slots)
    indices: Tensor  # (batch, slots)
    gates: Tensor  # (batch, slots): what the gates' own loss terms see; the values, where nothing is gated
    penalty: Tensor | None = None  # a scalar that the activation adds to the loss

    @property
    def code(self) -> SparseCode:
        return SparseCode(self.values, self.indices)


class Activation(nn.Module):
    """Subclass it and write `forward`: gates (batch, n_units) -> activations of that shape, none negative.

    A gate is a unit's encoder output plus its bias. `k` is `model.k_atoms` or `model.k_motifs`.
    """

    def __init__(self, n_units: int, k: int) -> None:
        super().__init__()
        self.n_units, self.k = n_units, k

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        DEFINED[name_of(cls)] = cls

    def penalty(self, gates: Tensor) -> Tensor | None:
        """A scalar to add to the loss, if the activation needs one."""
        return None

    def fire(self, tier: Units, inputs: Any) -> Firing:
        gates = tier.every_drive(inputs) + tier.gate_bias
        values, indices = self(gates), torch.arange(self.n_units, device=gates.device)
        return Firing(values, indices.expand_as(values), values, self.penalty(gates))


class TopK(Activation):
    """The k highest gates of each row, where they are positive. `forward` sees those k alone."""

    def forward(self, gates: Tensor) -> Tensor:
        return F.relu(gates)

    def fire(self, tier: Units, inputs: Any) -> Firing:
        drive, indices = tier.strongest(inputs)
        gates = drive + take(tier.gate_bias, indices)
        opened = self(gates)
        return Firing(self.size(tier, drive, indices, opened), indices, opened, self.penalty(gates))

    def size(self, tier: Units, drive: Tensor, indices: Tensor, opened: Tensor) -> Tensor:
        return opened


class GatedTopK(TopK):
    """The paper's: the gates choose the units, and a rescaled copy of the encoder says how strongly each fires."""

    def size(self, tier: Units, drive: Tensor, indices: Tensor, opened: Tensor) -> Tensor:
        size = torch.addcmul(take(tier.magnitude_bias, indices), take(tier.log_scale, indices).exp(), drive)
        return F.relu(size) * (opened > 0)


class JumpReLU(Activation):
    """A gate passes unchanged once it is above its unit's learned threshold (Rajamanoharan et al., 2024).

    The thresholds begin at `start`, and learn through a rectangle of width `bandwidth` that stands in for the step's
    slope. A penalty of `weight` draws the number of active units in a row towards k.
    """

    def __init__(self, n_units: int, k: int, start: float = 0.1, bandwidth: float = 0.2, weight: float = 1.0) -> None:
        super().__init__(n_units, k)
        self.bandwidth, self.weight = bandwidth, weight
        self.log_threshold = nn.Parameter(torch.full((n_units,), math.log(start)))

    def step(self, gates: Tensor) -> Tensor:
        """1 above the threshold and 0 below, with the rectangle's slope."""
        above = gates - self.log_threshold.exp()
        ramp = (above / self.bandwidth).clamp(-0.5, 0.5)
        return (above > 0).to(ramp.dtype) + (ramp - ramp.detach())

    def forward(self, gates: Tensor) -> Tensor:
        return F.relu(gates) * self.step(gates.detach())

    def penalty(self, gates: Tensor) -> Tensor:
        return self.weight * (self.step(gates).sum(1) / self.k - 1).square().mean()


class BatchTopK(Activation):
    """The highest gates of a whole batch, k a row on average (Bussmann et al., 2024).

    Outside training a fixed threshold, the running mean of the batches' cuts, decides. So a row's code does not
    depend on the rows beside it.
    """

    threshold: Tensor
    batches: Tensor  # how many it has seen

    def __init__(self, n_units: int, k: int, momentum: float = 0.01) -> None:
        super().__init__(n_units, k)
        self.momentum = momentum
        self.register_buffer("threshold", torch.tensor(0.0))
        self.register_buffer("batches", torch.tensor(0.0))

    def forward(self, gates: Tensor) -> Tensor:
        values, cut = F.relu(gates), self.threshold
        if self.training:
            cut = values.detach().flatten().topk(self.k * len(values), sorted=False).values.min()
            # A plain mean at first, so that a short training does not end near the starting value.
            share = self.batches.add_(1).reciprocal().clamp(min=self.momentum)
            self.threshold.lerp_(cut.to(share.dtype), share)
        return values * (values >= cut)


def activate(gates: Tensor, k: int | None, activation: Activation | None) -> Tensor:
    """A tuned network's atoms from its gates, both (rows, n_atoms). At most `k` fire, by `activation` or by relu."""

    def apply(some: Tensor) -> Tensor:
        return some.relu() if activation is None else activation(some.float()).to(some.dtype)

    if k is None or not (activation is None or isinstance(activation, TopK)):
        return apply(gates)
    highest, chosen = gates.topk(k)
    return torch.zeros_like(gates).scatter(1, chosen, apply(highest))

"""The seam between PyTorch and the numba kernels: one call for gradients, one optimizer."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from hhsae_lightning.model import kernels, vectors
from hhsae_lightning.model.loss import TERMS, Outcome
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.tiers import SparseCode, Tier


def gradient(weight: Tensor) -> Tensor:
    if weight.grad is None:
        weight.grad = torch.zeros_like(weight)
    return weight.grad


def share_threads() -> int:
    """Give numba as many threads as torch has. Its first call resets OpenMP's count, so put that back."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(threads)
    return numba.get_num_threads()


class FusedGradients:
    """Adds the loss's gradient to each parameter's `.grad`, as `total(evaluate(...)).backward()` would."""

    def __init__(self, network: Network, weights: Tensor) -> None:
        self.network, self.weights, self.threads = network, weights.numpy(), share_threads()
        self.atoms, self.motifs = self.views(network.atoms), self.views(network.motifs)
        # Held here, as the optimizer holds them, because Lightning unsets `.grad` before each validation.
        self.context = gradient(network.context_encoder), gradient(network.context_decoder)
        self.drives, self.error = torch.empty(0), torch.empty(0)  # kept, since fresh memory is slow to touch

    @staticmethod
    def views(tier: Tier) -> tuple[kernels.Weights, kernels.Weights]:
        weights = [getattr(tier, name) for name in kernels.Weights._fields]
        return (
            kernels.Weights(*(weight.detach().numpy() for weight in weights)),
            kernels.Weights(*(gradient(weight).numpy() for weight in weights)),
        )

    @torch.no_grad()
    def __call__(self, x: Tensor, y: Tensor) -> Outcome:
        """`x` is (batch, n_features) and `y` (batch,)."""
        network, batch = self.network, len(x)
        context = x @ network.context_encoder.T
        background = context @ network.context_decoder
        residual = x - background
        atoms, motifs = (
            kernels.Work(np.empty((batch, k), np.int64), *np.zeros((6, batch, k), np.float32))
            for k in (network.shape.k_atoms, network.shape.k_motifs)
        )
        terms = np.zeros((batch, len(TERMS)), np.float32)
        drives = network.atoms.drives(residual, out=self.drives.resize_(batch, network.shape.n_atoms)).numpy()
        kernels.forward_backward(
            *self.atoms, atoms, *self.motifs, motifs, drives, background.numpy(), residual.numpy(), y.numpy(),
            self.weights, terms, self.error.resize_as_(x).numpy(), self.threads,
        )  # fmt: skip
        if network.context_encoder.requires_grad:  # `background` now holds its own gradient
            self.context[1].addmm_(context.T, background)
            self.context[0].addmm_((background @ network.context_decoder.T).T, x)
        codes = (SparseCode(torch.from_numpy(w.values), torch.from_numpy(w.indices)) for w in (atoms, motifs))
        return Outcome(torch.from_numpy(terms), *codes)


class FusedAdam(torch.optim.Adam):
    """torch's Adam, which in the same sweep clears the gradients and rescales the decoders' rows."""

    def __init__(self, network: Network, lr: float, weight_decay: float) -> None:
        super().__init__([w for w in network.parameters() if w.requires_grad], lr, weight_decay=weight_decay)
        decoders = {id(decoder) for decoder in network.decoders()}
        self.unit_rows = np.array([id(weight) in decoders for weight in self.param_groups[0]["params"]])
        self.arrays: list[tuple[np.ndarray, ...]] = []

    def bind(self) -> None:
        """View weights and state as arrays. Done late, since resuming replaces the state."""
        views = []
        for weight, unit_rows in zip(self.param_groups[0]["params"], self.unit_rows, strict=True):
            state = self.state[weight]
            if not state:
                zeros = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                state.update(step=torch.tensor(0.0), **zeros)
            # Long rows vectorise best, and only a decoder cares where its rows end.
            rows = len(weight) if unit_rows else math.gcd(weight.numel(), 32)
            tensors = (weight.detach(), gradient(weight), state["exp_avg"], state["exp_avg_sq"])
            views.append([tensor.view(rows, -1).numpy() for tensor in tensors])
        self.arrays, self.threads = list(zip(*views, strict=True)), share_threads()
        self.steps = [state["step"] for state in self.state.values()]

    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        if closure is not None:
            closure()
        self.update()

    def update(self) -> None:
        """`step`, without the hooks that torch wraps around it."""
        if not self.arrays:
            self.bind()
        torch._foreach_add_(self.steps, 1)
        group, step = self.param_groups[0], float(self.steps[0])
        beta1, beta2 = group["betas"]
        corrected = [group["lr"] / (1 - beta1**step), (1 - beta2**step) ** -0.5]
        rates = np.array([*corrected, group["weight_decay"], beta1, beta2, group["eps"]], np.float32)
        weights, grads, means, squares = self.arrays
        vectors.adam(weights, grads, means, squares, self.unit_rows, rates, self.threads)

"""The fused step, which calls the numba kernels on torch's own memory: once for the gradients, and once for Adam."""

import math

import numba
import numpy as np
import torch
from torch import Tensor

from hhsae_lightning.model import loss
from hhsae_lightning.model.fast import kernels, vectors
from hhsae_lightning.model.loss import TERMS, Outcome
from hhsae_lightning.model.metrics import MetricsModule
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.sparse import SparseCode
from hhsae_lightning.model.tiers import Tier

TRIAL_ROWS = 32


def share_threads() -> int:
    """Give numba as many threads as torch has. Its first call resets OpenMP's count, so put that back."""
    threads = torch.get_num_threads()
    if threads == 1:
        return 1
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(threads)
    return numba.get_num_threads()


class FusedGradients:
    """Adds the loss's gradient to `grads`, as `total(evaluate(...)).backward()` would add it to each `.grad`."""

    def __init__(self, network: Network, weights: Tensor, threads: int = 1) -> None:
        self.network, self.weights, self.threads = network, weights.numpy(), threads
        self.grads = {weight: torch.zeros_like(weight) for weight in network.parameters()}
        self.atoms, self.motifs = self.views(network.atoms), self.views(network.motifs)
        self.drives, self.error = torch.empty(0), torch.empty(0)  # kept, since fresh memory is slow to touch

    def views(self, tier: Tier) -> tuple[kernels.Weights, kernels.Weights]:
        weights = [getattr(tier, name) for name in kernels.Weights._fields]
        return (
            kernels.Weights(*(weight.detach().numpy() for weight in weights)),
            kernels.Weights(*(self.grads[weight].numpy() for weight in weights)),
        )

    @torch.no_grad()
    def __call__(self, x: Tensor, y: Tensor) -> Outcome:
        """`x` is (batch, n_features) and `y` (batch,)."""
        network, batch, x, y = self.network, len(x), x.contiguous(), y.contiguous()
        encoder, decoder = network.context_encoder, network.context_decoder
        context = x @ encoder.T
        background = context @ decoder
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
        if encoder.requires_grad or decoder.requires_grad:  # `background` now holds its own gradient
            self.grads[decoder].addmm_(context.T, background)
            self.grads[encoder].addmm_((background @ decoder.T).T, x)
        codes = (SparseCode(torch.from_numpy(w.values), torch.from_numpy(w.indices)) for w in (atoms, motifs))
        return Outcome(torch.from_numpy(terms), *codes)


class FusedAdam:
    """Steps a torch Adam on its own state. In the same sweep it clears `grads` and rescales the decoders' rows."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        network: Network,
        grads: dict,
        nonnegative: bool = False,
        threads: int = 1,
    ) -> None:
        """`nonnegative` is `model.nonnegative_motifs`."""
        self.optimizer, self.threads = optimizer, threads
        self.arrays: list[tuple] = []
        decoders, weights = set(network.decoders()), optimizer.param_groups[0]["params"]
        for weight in weights:
            state = optimizer.state[weight]
            if not state:
                zeros = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                state.update(step=torch.tensor(0.0), **zeros)
            # Long rows vectorise best, and only a decoder cares where its rows end.
            rows = len(weight) if weight in decoders else math.gcd(weight.numel(), 32)
            tensors = (weight.detach(), grads[weight], state["exp_avg"], state["exp_avg_sq"])
            limits = (weight in decoders, nonnegative and weight is network.motifs.decoder)
            self.arrays.append((*(tensor.view(rows, -1).numpy() for tensor in tensors), *limits))
        self.counts = [optimizer.state[weight]["step"].numpy() for weight in weights]
        self.count = int(self.counts[0])

    def step(self) -> None:
        self.count += 1
        for count in self.counts:
            count.fill(self.count)
        group = self.optimizer.param_groups[0]
        beta1, beta2 = group["betas"]
        corrected = [group["lr"] / (1 - beta1**self.count), (1 - beta2**self.count) ** -0.5]
        rates = np.array([*corrected, group["weight_decay"], beta1, beta2, group["eps"]], np.float32)
        for arrays in self.arrays:
            vectors.adam(*arrays, rates, self.threads)


class FusedStep:
    def __init__(self, module: MetricsModule, threads: int = 1) -> None:
        network, optimizer = module.network, module.trainer.optimizers[0]
        self.diagnostics, self.gradients = module.diagnostics["train"], FusedGradients(network, module.weights, threads)
        self.adam = FusedAdam(optimizer, network, self.gradients.grads, module.settings.nonnegative_motifs, threads)

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        """Train on a batch, and return its loss."""
        outcome = self.gradients(x, y)
        self.adam.step()
        # `loss.total`, in NumPy because its calls cost less.
        value = torch.scalar_tensor(np.vdot(outcome.terms.numpy(), self.gradients.weights.take(y.numpy(), 0)) / len(y))
        self.diagnostics.add_later(outcome, y.clone())  # a loader may reuse its memory
        self.diagnostics.add_mean("loss", value, len(y))
        return value


def agrees_with_plain_step(module: MetricsModule, threads: int = 1) -> bool:
    """Compares the loss and its gradients on random rows, so that an edit to the plain code is never ignored."""
    network = module.network
    x = torch.randn(TRIAL_ROWS, network.shape.n_features, generator=torch.Generator().manual_seed(0))
    y = torch.arange(TRIAL_ROWS) % 2
    # Rounding may swap two nearly equal gates. Such a row says nothing about the code.
    fast, plain = FusedGradients(network, module.weights, threads)(x, y), module(x)
    same = torch.ones(TRIAL_ROWS, dtype=torch.bool)
    for ours, theirs in ((fast.atoms, plain.atoms), (fast.motifs, plain.motifs)):
        if ours.indices.shape != theirs.indices.shape:
            return False
        fired = [code.indices.masked_fill(code.values <= 0, -1).sort().values for code in (ours, theirs)]
        same &= (fired[0] == fired[1]).all(1)
    if same.sum() < TRIAL_ROWS / 2:
        return False

    x, y, gradients = x[same], y[same], FusedGradients(network, module.weights, threads)
    weights, value = [weight for weight in network.parameters() if weight.requires_grad], module.loss(x, y, module(x))
    expected = [value.detach(), *torch.autograd.grad(value, weights, materialize_grads=True)]
    found = [loss.total(gradients(x, y).terms, y, module.weights), *(gradients.grads[weight] for weight in weights)]
    slack = 1e-6 * expected[0].abs()  # for a gradient that is all rounding
    return all((a - b).norm() <= 1e-3 * b.norm() + slack for a, b in zip(found, expected, strict=True))

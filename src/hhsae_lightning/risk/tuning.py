"""The phases that follow the autoencoder's, each under Lightning's Trainer: the risk here, and later the motifs.

Both keep the autoencoder's own task, which is to rebuild the residual from a few atoms.
"""

from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hhsae_lightning.model import training
from hhsae_lightning.model.activations import activate
from hhsae_lightning.model.devices import choose_accelerator
from hhsae_lightning.model.metrics import ShortStepModule
from hhsae_lightning.model.settings import TrainerSettings
from hhsae_lightning.model.tuned import WEIGHTS, TunedNetwork
from hhsae_lightning.risk.rows import TuningRows
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.threads import torch_on_one_thread

EPOCH_STEPS = 100
MIXED_BATCH, REAL_BATCH = 256, 64
TEMPERATURE = 3.0  # between matching risks, which ignores the order of safe rows, and matching logits, which chases it
RISK_WEIGHT = 8.0
ACTIVITY = 0.1  # the penalty on the atoms' activations, beside the error in rebuilding the residual
WEAK_COLUMNS = 0.02  # the share of an atom's power that it gives up, weakest columns first
WEAK_ATOM = 0.05  # an atom leaves the risk if it moves it by less than this share of what the strongest does
RISK_SHARE = 2 / 3  # the most of the dictionary that the risk may take, so that some atoms are left for the motifs
PRUNING_ROWS = 2048


class Tunable(nn.Module):
    """A `TunedNetwork` in torch and float32, in which the weights named in `trained` learn."""

    encoder: Tensor
    bias: Tensor
    decoder: Tensor
    baseline: Tensor
    curves: Tensor
    head: Tensor
    motif_weights: Tensor
    motif_bias: Tensor

    def __init__(self, start: TunedNetwork, trained: Collection[str], device: str) -> None:
        super().__init__()
        self.start, self.activation = start, deepcopy(start.activation)
        for name in WEIGHTS:
            self.register_parameter(name, nn.Parameter(as_tensor(getattr(start, name), "cpu"), name in trained))
        if self.activation is not None:
            self.activation.requires_grad_()
        self.to(device).train()

    def gates(self, inputs: Tensor) -> Tensor:
        """(rows, n_inputs) -> (rows, n_atoms)"""
        return F.linear(inputs, self.encoder, self.bias)

    def fire(self, gates: Tensor) -> Tensor:
        return activate(gates, self.start.k, self.activation)

    def frozen(self) -> TunedNetwork:
        self.cpu().eval().requires_grad_(False)
        weights: dict[str, Any] = {name: getattr(self, name).numpy() for name in WEIGHTS}
        return replace(self.start, **weights, activation=self.activation)


def as_tensor(values: np.ndarray, device: str) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32, device=device)


def shifted(network: TunedNetwork, by: np.ndarray) -> TunedNetwork:
    """The same network, for inputs from which `by` (n_inputs,) was taken off."""
    return replace(network, bias=network.bias + network.encoder @ by, baseline=network.baseline + network.curves @ by)


class Phase(ShortStepModule):
    """Adam on named loss terms, at a rate that falls to zero over the second half. The network is pruned halfway.

    The network reads its inputs less their mean, on which descent is faster.
    """

    name: ClassVar[str]
    network: Tunable
    loss_weights: dict[str, float]
    steps: int
    lr: float

    def __init__(self, network: TunedNetwork, rows: TuningRows, random: np.random.Generator, device: str) -> None:
        super().__init__()
        self.centre = network.inputs(rows.mixed[:PRUNING_ROWS]).mean(0)
        self.mixed, self.real = (self.centred(network, x, device) for x in (rows.mixed, rows.real.x))
        self.owners, self.random = rows.owners[network.input_features], random
        self.residual = as_tensor(rows.residual, device)
        self.variance = float(self.residual.square().sum(1).mean()) + 1e-6
        self.masks: dict[str, Tensor] = {}  # what pruning has left of each weight
        self.epoch_terms: list[Tensor] = []
        self.history: list[dict[str, Any]] = []

    def centred(self, network: TunedNetwork, x: np.ndarray, device: str) -> Tensor:
        """Features (rows, n_features) -> the inputs less their mean."""
        batches, centre = np.array_split(x, len(x) // 1024 + 1), self.centre.astype(np.float32)
        return as_tensor(np.concatenate([network.inputs(batch, np.float32) - centre for batch in batches]), device)

    def loss_terms(self) -> dict[str, Tensor]:
        """The parts of the loss on a fresh batch, before they are weighted."""
        raise NotImplementedError

    def prune(self) -> dict[str, Tensor]:
        """Masks of the network's weights that stay, by their names."""
        raise NotImplementedError

    def constrain(self) -> None:
        """What follows each step of the optimiser."""

    def train_dataloader(self) -> Iterable:
        """The rows are resident and in random order, so each step cuts its own batch from them."""
        return range(EPOCH_STEPS)

    def batch_of(self, rows: Tensor, count: int) -> slice:
        first = self.random.integers(max(len(rows) - count, 0) + 1)
        return slice(first, first + count)

    def reconstruction(self, atoms: Tensor, residual: Tensor) -> Tensor:
        """The share of the residual's variance that the `atoms` (rows, n_atoms) miss, plus a price on activity."""
        error = F.mse_loss(atoms @ self.network.decoder, residual, reduction="sum")
        return (error + ACTIVITY * self.variance**0.5 * atoms.sum()) / (self.variance * len(atoms))

    def needed_inputs(self) -> Tensor:
        """Which inputs each atom keeps (n_atoms, n_inputs): it gives up columns that hardly move it where it fires."""
        network, inputs = self.network, self.mixed[:PRUNING_ROWS]
        fires = network.fire(network.gates(inputs)) > 0
        columns, owners = np.unique(self.owners, return_inverse=True)
        power = inputs.new_empty(len(network.bias), len(columns))
        power[:, owners] = network.encoder.square() * (fires.T.float() @ inputs.square())
        for column in np.flatnonzero(np.bincount(owners) > 1):  # a column's inputs can cancel
            own = np.flatnonzero(owners == column)
            power[:, column] = (F.linear(inputs[:, own], network.encoder[:, own]).square() * fires).sum(0)
        rising, order = power.sort(dim=1)
        up_to_here = torch.empty_like(power).scatter_(1, order, rising.cumsum(1))
        return (up_to_here > WEAK_COLUMNS * power.sum(1, keepdim=True))[:, owners]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        return torch.optim.Adam(weights, self.lr, betas=(0.9, 0.99), eps=1e-6, fused=True)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        terms = self.loss_terms()
        values = torch.stack(list(terms.values()))
        loss = values @ values.new_tensor([self.loss_weights[name] for name in terms])
        self.term_names = [*terms, "loss"]
        self.epoch_terms.append(torch.cat([values, loss[None]]).detach())
        return loss

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, closure: Callable | None = None) -> None:
        step = self.global_step
        optimizer.param_groups[0]["lr"] = self.lr * min(2 * (1 - step / self.steps), 1)
        optimizer.step(closure)
        with torch.no_grad():
            self.constrain()
            if step == self.steps // 2:
                self.masks = self.prune()
            for name, mask in self.masks.items():
                self.network.get_parameter(name).mul_(mask)

    def on_train_epoch_end(self) -> None:
        means, self.epoch_terms = torch.stack(self.epoch_terms).mean(0).tolist(), []
        values = {f"{self.name}/{term}": mean for term, mean in zip(self.term_names, means, strict=True)}
        self.history.append({"phase": self.name, "epoch": self.current_epoch + 1, "step": self.global_step, **values})
        for logger in self.loggers:
            logger.log_metrics(values, step=self.global_step)


@dataclass(frozen=True)
class Tuner:
    """Where the phases run and whom they tell. `history` gains a record for each of their epochs."""

    options: TrainerSettings = field(default_factory=lambda: TrainerSettings("cpu", progress_bar=False))
    logger: training.Loggers = None
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def device(self) -> str:
        return choose_accelerator(self.options)

    def run(self, phase: Phase) -> TunedNetwork:
        """The phase's network once it is tuned. Of a user's Trainer settings, only the device reaches a phase."""
        options = TrainerSettings(
            self.options.accelerator, progress_bar=self.options.progress_bar, max_steps=phase.steps
        )
        with torch_on_one_thread(), torch.enable_grad():  # more threads only slow down products this small
            training.fit(phase, options, None, logger=self.logger)
        self.history.extend(phase.history)
        del phase.mixed, phase.real, phase.residual  # Lightning's objects refer to each other, and would keep them
        return shifted(phase.network.frozen(), -phase.centre)


class RiskPhase(Phase):
    """Teaches the `teacher_logits` of the mixed rows. The real rows' labels count too, by `label_weight`.

    The logit keeps to the `signs` (n_features,) of `feature_signs`.
    """

    name = "risk"

    def __init__(
        self,
        network: TunedNetwork,
        rows: TuningRows,
        teacher_logits: np.ndarray,
        base_logit: float,
        label_weight: float,
        signs: np.ndarray,
        settings: RiskSettings,
        seed: int,
        device: str,
    ) -> None:
        super().__init__(network, rows, np.random.default_rng(seed), device)
        self.labels, logits = as_tensor(rows.real.y, device), as_tensor(teacher_logits, device)
        start = replace(shifted(network, self.centre), baseline=teacher_logits.mean(keepdims=True))
        self.network = Tunable(start, ("encoder", "bias", "decoder", "baseline", "curves", "head"), device)
        self.signs = as_tensor(signs[network.input_features], device) if signs.any() else None
        self.midpoint = base_logit / 2  # agreement counts most halfway between the base rate and an even chance
        self.targets = torch.sigmoid((logits - self.midpoint) / TEMPERATURE)
        self.oversampling = float(self.labels.mean().logit(1e-4)) - base_logit
        self.directions = as_tensor(network.decoder, device)
        self.is_trained = self.directions.any(1, keepdim=True)
        scale = (1 + label_weight) / 2  # the patterns of a noisy table are faint, so all else pulls less there
        self.loss_weights = {
            "teacher": RISK_WEIGHT * TEMPERATURE**2,
            "labels": RISK_WEIGHT * label_weight,
            "l1": scale * settings.l1,
            "reconstruction": scale**2 * settings.reconstruction * settings.network,
            "activation": 1.0,
        }
        self.steps, self.lr = min(settings.steps, max(len(self.mixed) // 40, 300)), scale * settings.lr
        self.most_atoms = max(min(settings.n_atoms, int(RISK_SHARE * len(network.bias))), 1)

    def loss_terms(self) -> dict[str, Tensor]:
        network, mixed, real = (
            self.network,
            self.batch_of(self.mixed, MIXED_BATCH),
            self.batch_of(self.real, REAL_BATCH),
        )
        targets, inputs = self.targets[mixed], torch.cat([self.mixed[mixed], self.real[real]])
        atoms = network.fire(gates := network.gates(inputs))
        logit = network.baseline + inputs @ network.curves + atoms @ network.head
        of_mixed, of_real = logit.tensor_split([len(targets)])
        terms = {
            "teacher": F.binary_cross_entropy_with_logits((of_mixed - self.midpoint) / TEMPERATURE, targets),
            "labels": F.binary_cross_entropy_with_logits(of_real + self.oversampling, self.labels[real]),
            "l1": network.encoder.abs().sum(),
            "reconstruction": self.reconstruction(atoms[len(targets) :], self.residual[real]),
        }
        penalty = None if network.activation is None else network.activation.penalty(gates)
        return terms if penalty is None else terms | {"activation": penalty}

    def constrain(self) -> None:
        """The autoencoder's atoms keep their directions, or they would lose their meaning."""
        network = self.network
        network.decoder.copy_(torch.where(self.is_trained, self.directions, network.decoder))
        if self.signs is not None:
            in_risk = network.head.sign() * self.masks.get("head", 1)
            network.curves.mul_(network.curves * self.signs >= 0)
            network.encoder.mul_(network.encoder * self.signs * in_risk[:, None] >= 0)

    def prune(self) -> dict[str, Tensor]:
        """Weak atoms leave the risk, and every atom gives up its weak columns."""
        network = self.network
        strength = network.fire(network.gates(self.mixed[:PRUNING_ROWS])).std(0) * network.head.abs()
        in_risk = (strength > WEAK_ATOM * strength.max()) & (strength >= strength.topk(self.most_atoms).values[-1])
        return {"encoder": self.needed_inputs(), "head": in_risk}

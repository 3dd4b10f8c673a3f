"""The LightningModule: one loss, and the fastest way to step it on the device at hand."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning import LightningModule
from torch import Tensor

from hhsae_lightning.errors import UserError
from hhsae_lightning.model import loss
from hhsae_lightning.model.batches import Batches
from hhsae_lightning.model.diagnostics import Diagnostics
from hhsae_lightning.model.graphed import GraphedStep
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.model.sizing import class_weights
from hhsae_lightning.model.tiers import BF16_FROM, has_fast_bf16

VALIDATION_BATCH = 128


class Rows(NamedTuple):
    x: Tensor  # (rows, n_features), float32
    y: Tensor  # (rows,), int64; 1 is the rare class


class HHSAEModule(LightningModule):
    """Holds its rows on the device. Lightning hands it blocks (steps, batch) of row numbers."""

    weights: Tensor  # (2, len(TERMS))
    idle: Tensor  # (n_atoms + n_motifs,): epochs since each unit last fired

    def __init__(
        self,
        network: Network,
        settings: ModelSettings,
        options: TrainerSettings,
        train: Rows,
        val: Rows,
        seed: int,
        checkpoint: Path | None = None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network, self.settings, self.options, self.seed = network, settings, options, seed
        self.rows = {"train": train, "val": val}
        self.train_diagnostics = Diagnostics(network.shape)
        self.val_diagnostics = Diagnostics(network.shape)
        self.register_buffer("weights", loss.coefficients(settings, *class_weights(settings, train.y)))
        self.register_buffer("idle", torch.zeros(network.shape.n_atoms + network.shape.n_motifs))
        self.epoch_steps = settings.epoch_steps or math.ceil(len(train.y) / settings.batch_size)
        self.history: list[dict[str, float]] = []
        self.checkpoint, self.saved_at = checkpoint, time.monotonic()
        self.path = "sparse"
        self.compile_seconds = 0.0
        self.objective = self.evaluate
        self.step: Callable[[Tensor], None] | None = None

    def choose_path(self) -> str:
        """Which step runs: `fused` (numba), `graphed` (CUDA) or `sparse` (plain PyTorch)."""
        settings = self.settings
        if not self.options.fused or self.options.processes > 1:
            return "sparse"
        if self.device.type == "cuda":
            return "graphed"
        covered = settings.gated and self.network.shape.n_motifs and not (settings.top_down or settings.revival)
        return "fused" if covered else "sparse"

    def configure_optimizers(self) -> torch.optim.Optimizer:
        lr, decay = self.settings.lr, self.settings.weight_decay
        self.path = self.choose_path()
        if self.path == "fused":
            from hhsae_lightning.model.fused import FusedAdam  # numba is needed on this path alone

            return FusedAdam(self.network, lr, decay)
        trained = [weight for weight in self.network.parameters() if weight.requires_grad and weight.numel()]
        if self.path == "graphed":
            rate = torch.tensor(lr, device=self.device)
            return torch.optim.Adam(trained, rate, weight_decay=decay, fused=True, capturable=True)
        return torch.optim.Adam(trained, lr, weight_decay=decay, fused=True)

    def batches(self, split: str, size: int, steps: int) -> Batches:
        n_rows, shard = len(self.rows[split].y), (self.global_rank, self.trainer.world_size)
        return Batches(n_rows, size, steps, self.seed, lambda: self.current_epoch, self.device, *shard)

    def train_dataloader(self) -> Batches:
        return self.batches("train", self.settings.batch_size, self.epoch_steps)

    def val_dataloader(self) -> Batches:
        return self.batches("val", len(self.rows["val"].y), steps=1)

    def on_fit_start(self) -> None:
        self.rows = {name: Rows(x.to(self.device), y.to(self.device)) for name, (x, y) in self.rows.items()}
        self.network.atoms.bf16 = self.network.shape.n_features >= BF16_FROM and has_fast_bf16(self.device)

    def on_train_epoch_start(self) -> None:
        settings, group = self.settings, self.trainer.optimizers[0].param_groups[0]
        rate = settings.lr * settings.lr_end ** (self.current_epoch / max(settings.epochs - 1, 1))
        group["lr"] = group["lr"].to(self.device).fill_(rate) if isinstance(group["lr"], Tensor) else rate

    def evaluate(self, x: Tensor, y: Tensor) -> tuple[Tensor, loss.Outcome]:
        settings = self.settings
        dead = self.idle[: self.network.shape.n_atoms] >= settings.dead_epochs if settings.revival else None
        outcome = loss.evaluate(self.network, x, settings.top_down, dead)
        return loss.total(outcome.terms, y, self.weights), outcome

    def training_step(self, batch: Tensor, batch_idx: int) -> None:
        if self.step is not None:
            return self.step(batch)
        start = time.perf_counter()
        builders = {"fused": self.fused_step, "graphed": self.graphed_step, "sparse": self.sparse_step}
        self.step = builders[self.path](batch[:1])
        self.step(batch[:1])
        self.compile_seconds = time.perf_counter() - start
        if len(batch) > 1:
            self.step(batch[1:])

    def stepper(self, learn: Callable[[Tensor, Tensor], loss.Outcome]) -> Callable[[Tensor], None]:
        rows, diagnostics = self.rows["train"], self.train_diagnostics

        def step(block: Tensor) -> None:
            labels = rows.y.take(block)
            outcomes = [learn(rows.x.index_select(0, batch), y) for batch, y in zip(block, labels, strict=True)]
            diagnostics.update(loss.joined(outcomes), labels.flatten())

        return step

    def sparse_step(self, batch: Tensor) -> Callable[[Tensor], None]:
        optimizer = self.trainer.optimizers[0]
        backward = self.manual_backward if self.options.processes > 1 else Tensor.backward

        def learn(x: Tensor, y: Tensor) -> loss.Outcome:
            optimizer.zero_grad()
            value, outcome = self.objective(x, y)
            backward(value)
            optimizer.step()
            self.network.normalize()
            return outcome

        return self.stepper(learn)

    def fused_step(self, batch: Tensor) -> Callable[[Tensor], None]:
        from hhsae_lightning.model.fused import FusedAdam, FusedGradients

        optimizer, gradients = self.trainer.optimizers[0], FusedGradients(self.network, self.weights)
        assert isinstance(optimizer, FusedAdam)

        def learn(x: Tensor, y: Tensor) -> loss.Outcome:
            outcome = gradients(x, y)
            optimizer.update()
            return outcome

        return self.stepper(learn)

    def graphed_step(self, batch: Tensor) -> Callable[[Tensor], None]:
        if self.options.compile:
            self.objective = torch.compile(self.evaluate, dynamic=False)

        def state() -> Iterator[Any]:
            yield from self.network.parameters()
            yield from self.train_diagnostics.metric_state.values()
            for moments in self.trainer.optimizers[0].state.values():
                yield from moments.values()

        return GraphedStep(self.sparse_step(batch), batch, state)

    def validation_step(self, batch: Tensor, batch_idx: int) -> None:
        x, y = self.rows["val"]
        for part in batch[0].split(len(y) if x.is_cuda else VALIDATION_BATCH):
            self.val_diagnostics.update(self.evaluate(x[part], y[part])[1], y[part])

    def on_train_epoch_end(self) -> None:
        counts = self.train_diagnostics.compute()
        values = self.train_diagnostics.summarize(counts, self.weights)
        if not math.isfinite(values["loss"]):
            raise UserError(
                f"The loss became {values['loss']} in epoch {self.current_epoch + 1}. "
                f"Lower model.lr (now {self.settings.lr:g}), or any loss weight that you raised."
            )
        fired = torch.cat([counts["atoms"], counts["motifs"]]).to(self.device) > 0
        self.idle.add_(1).masked_fill_(fired, 0)
        dead = (self.idle >= min(self.settings.dead_epochs, self.current_epoch + 1)).float().cpu()
        for tier, flags in zip(("atoms", "motifs"), dead.tensor_split([len(counts["atoms"])]), strict=True):
            if len(flags):
                values[f"{tier}_dead"] = float(flags.mean())
        record = {f"train/{name}": value for name, value in values.items()}
        if self.trainer.enable_validation:
            val = self.val_diagnostics.summarize(self.val_diagnostics.compute(), self.weights)
            record |= {f"val/{name}": value for name, value in val.items()}
        self.train_diagnostics.reset()
        self.val_diagnostics.reset()

        steps = (self.current_epoch + 1) * self.epoch_steps
        self.history.append({"epoch": self.current_epoch + 1, "step": steps, **record})
        if self.logger is not None:
            self.logger.log_metrics({"epoch": self.current_epoch + 1, **record}, step=steps)
        self.trainer.progress_bar_metrics["loss"] = values["loss"]
        self.save_when_due()

    def save_when_due(self) -> None:
        due = time.monotonic() - self.saved_at >= self.options.checkpoint_seconds
        # Saving is collective under DDP, so every process follows the main one's clock.
        if self.checkpoint is not None and self.trainer.strategy.broadcast(due):
            partial = self.checkpoint.with_suffix(".partial")
            self.trainer.save_checkpoint(partial, weights_only=False)
            if self.trainer.is_global_zero:
                partial.replace(self.checkpoint)
            self.saved_at = time.monotonic()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint["history"]

"""What the module reports after each epoch: to callbacks, to loggers, and in its own history."""

import math
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from hhsae_lightning.errors import UserError
from hhsae_lightning.model.diagnostics import Diagnostics
from hhsae_lightning.model.network import Network, Shape
from hhsae_lightning.model.settings import ModelSettings


class EpochReports(LightningModule):
    """The steps add to `diagnostics[split]`, and these hooks turn that into figures such as `val/loss`."""

    network: Network
    settings: ModelSettings
    idle: Tensor  # (n_atoms + n_motifs,): epochs since each unit last fired

    def __init__(self) -> None:
        super().__init__()
        self.history: list[dict[str, float]] = []
        self.diagnostics: dict[str, Diagnostics] = {}
        self.validated: dict[str, float] = {}  # the figures of a validation at the epoch's end
        self.unfinished: dict[str, Tensor] = {}  # the sums of an epoch that a checkpoint cut short

    @property
    def shape(self) -> Shape:
        if not hasattr(self, "network"):
            raise UserError("The network's sizes follow the data. Fit the module first, or give it n_features.")
        return self.network.shape

    def on_train_start(self) -> None:
        self.diagnostics["train"] = Diagnostics(self.shape, self.device)
        if self.trainer.ckpt_path is not None:
            self.diagnostics["train"].sums |= {name: sums.to(self.device) for name, sums in self.unfinished.items()}

    def on_validation_epoch_start(self) -> None:
        self.diagnostics["val"] = Diagnostics(self.shape, self.device)

    def on_test_epoch_start(self) -> None:
        self.diagnostics["test"] = Diagnostics(self.shape, self.device)

    def on_validation_epoch_end(self) -> None:
        values, trainer = self.summary("val")[0], self.trainer
        if trainer.state.fn != "fit":
            self.log_dict(values)
        elif not trainer.sanity_checking:
            self.publish(values)
            if trainer.is_last_batch:
                self.validated = values  # the loggers get one line an epoch
            else:
                self.write(values)

    def on_test_epoch_end(self) -> None:
        self.log_dict(self.summary("test")[0])

    def on_train_epoch_end(self) -> None:
        values, sums = self.summary("train")
        if values:
            if not math.isfinite(values["train/loss"]):
                raise UserError(
                    f"The loss became {values['train/loss']} in epoch {self.current_epoch + 1}. Lower model.lr "
                    f"(now {self.settings.lr:g}) or any loss weight that you raised, and check the rows for NaN."
                )
            values |= self.dead_shares(sums)
        self.publish(values)
        values, self.validated = values | self.validated, {}
        self.history.append({"epoch": self.current_epoch + 1, "step": self.global_step, **values})
        self.write(values)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        sums = self.diagnostics["train"].sums if "train" in self.diagnostics and self.trainer.world_size == 1 else {}
        checkpoint["progress"] = {"history": self.history, "unfinished": sums}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.unfinished = checkpoint["progress"]["history"], checkpoint["progress"]["unfinished"]

    def summary(self, split: str) -> tuple[dict[str, float], dict[str, Tensor]]:
        """The figures of all processes since the last call, and the sums behind them."""
        counted = self.diagnostics[split]
        sums = counted.drain(lambda value: self.trainer.strategy.reduce(value, reduce_op="sum"))
        return {f"{split}/{name}": value for name, value in counted.summarize(sums).items()}, sums

    def dead_shares(self, sums: dict[str, Tensor]) -> dict[str, float]:
        fired = torch.cat([sums["atoms"], sums["motifs"]]).to(self.device) > 0
        self.idle.add_(1).masked_fill_(fired, 0)
        dead = (self.idle >= min(self.settings.dead_epochs, self.current_epoch + 1)).float().cpu()
        tiers = zip(("atoms", "motifs"), dead.tensor_split([len(sums["atoms"])]), strict=True)
        return {f"train/{tier}_dead": float(flags.mean()) for tier, flags in tiers if len(flags)}

    def publish(self, values: dict[str, float]) -> None:
        """For callbacks to monitor. `self.log` takes a tenth of a fused epoch for these, and none needs reducing."""
        tensors = dict(zip(values, torch.tensor(list(values.values())), strict=True))
        self.trainer.callback_metrics.update(tensors)
        self.trainer.logged_metrics.update(tensors)
        self.trainer.progress_bar_metrics.update({k: v for k, v in values.items() if k.endswith("/loss")})

    def write(self, values: dict[str, float]) -> None:
        for logger in self.loggers:
            logger.log_metrics({"epoch": self.current_epoch + 1, **values}, step=self.global_step)

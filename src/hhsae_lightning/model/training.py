"""Run Lightning's Trainer on resident rows: devices, DDP, checkpoints and resuming."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from tqdm import tqdm

from hhsae_lightning.errors import UserError
from hhsae_lightning.model.module import HHSAEModule, Rows
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.model.sizing import build_network


@dataclass(frozen=True)
class Trained:
    network: Network
    history: list[dict[str, float]]  # a record per epoch
    path: str  # which step ran
    compile_seconds: float


class EpochBar(Callback):
    """A bar that moves once an epoch. Lightning's own would cost a tenth of each step."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        done, hidden = trainer.current_epoch, not trainer.is_global_zero
        interval = 0.1 if sys.stderr.isatty() else 10
        self.bar = tqdm(
            desc="Training", total=trainer.max_epochs, initial=done, unit="epoch", disable=hidden, mininterval=interval
        )

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.set_postfix(trainer.progress_bar_metrics, refresh=False)
        self.bar.update()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()


def choose_accelerator(options: TrainerSettings) -> str:
    gpus = torch.cuda.device_count() if options.accelerator != "cpu" else 0
    if options.accelerator == "gpu" and not gpus:
        raise UserError("trainer=gpu needs a CUDA GPU, and torch sees none. Use trainer=cpu.")
    if 0 < gpus < options.devices:
        raise UserError(f"trainer.devices is {options.devices}, but torch sees {gpus} GPU(s). Lower it.")
    return "cuda" if gpus else "cpu"


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners, tips and advice, none of which applies to resident rows."""
    logs = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [log.level for log in logs]
    try:
        for log in logs:
            log.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\..*")
            yield
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)


def fit(module: HHSAEModule, logger: Logger | None = None, callbacks: tuple[Callback, ...] = ()) -> Trainer:
    options, resume = module.options, module.checkpoint
    alone = options.processes == 1
    with quiet_lightning():
        trainer = Trainer(
            accelerator=choose_accelerator(options),
            devices=options.devices,
            num_nodes=options.nodes,
            strategy="auto" if alone else "ddp_find_unused_parameters_true",
            # One process has no use for Slurm's ranks, and submitit does the requeueing.
            plugins=[LightningEnvironment()] if alone else None,
            max_epochs=module.settings.epochs,
            limit_val_batches=1 if len(module.rows["val"].y) >= options.processes else 0,
            num_sanity_val_steps=0,
            logger=logger or False,
            callbacks=[*callbacks, *([EpochBar()] if options.progress_bar else [])],
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
        trainer.fit(module, ckpt_path=resume if resume and resume.exists() else None, weights_only=True)
    return trainer


def train(
    settings: ModelSettings,
    options: TrainerSettings,
    train_rows: Rows,
    val_rows: Rows,
    seed: int,
    logger: Logger | None = None,
    checkpoint: Path | None = None,
) -> Trained:
    """Build and train a network. With `checkpoint`, resume from that file and keep it current."""
    network = build_network(settings, *train_rows, seed)
    module = HHSAEModule(network, settings, options, train_rows, val_rows, seed, checkpoint)
    trainer = fit(module, logger)
    if options.processes > 1:
        trainer.strategy.barrier()
        torch.distributed.destroy_process_group()
    network.zero_grad()
    network.cpu().eval().requires_grad_(False)
    return Trained(network, module.history, module.path, module.compile_seconds)

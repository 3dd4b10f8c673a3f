"""The Trainer that the command line and the estimators use: devices, DDP, checkpoints and resuming."""

import logging
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ProgressBar, TQDMProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from hhsae_lightning.data.batches import Batches, OrderedBatches, ShuffledBatches
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.autoencoder import Autoencoder
from hhsae_lightning.model.devices import choose_accelerator
from hhsae_lightning.model.module import HHSAEModule
from hhsae_lightning.model.network import check_subclass
from hhsae_lightning.model.optimizers import planned_epochs
from hhsae_lightning.model.parts import bind_subclass
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings

Loggers = Logger | Sequence[Logger] | None


def frozen(module: HHSAEModule) -> Autoencoder:
    """A copy of its network for the later stages, so that `module` can go on training."""
    if type(module).forward is not HHSAEModule.forward:
        warnings.warn(f"The later stages use the network alone, not {type(module).__name__}.forward.", stacklevel=3)
    return Autoencoder.of(deepcopy(module.network).to("cpu", torch.float32))


class KeepSigtermHandler(Callback):
    """Gives SIGTERM back to the handler that the program had. submitit's ignores it, and then requeues the job."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        signal.signal(signal.SIGTERM, self.handler)


class Resumable(ModelCheckpoint):
    """Keeps the one checkpoint at `path` current: every so many seconds, and on SIGTERM."""

    def __init__(self, path: Path, options: TrainerSettings) -> None:
        super().__init__(
            path.parent,
            path.stem,
            train_time_interval=timedelta(seconds=options.checkpoint_seconds),
            save_on_exception=options.processes == 1,  # saving is collective, and other processes may be gone
            enable_version_counter=False,
        )
        self.announces = options.progress_bar and not sys.stdout.isatty()  # a log file gets no bar

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        agrees = trainer.strategy.broadcast(trainer.global_step) == trainer.global_step
        if not trainer.strategy.reduce_boolean_decision(agrees):
            raise UserError(f"Not every process can read {self.dirpath}. Put the run folder where all of them see it.")

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["finished"] = trainer.state.finished
        if self.announces and trainer.is_global_zero and not trainer.state.finished:
            print(f"Training: epoch {trainer.current_epoch + 1} of {planned_epochs(trainer)}", flush=True)


def read_checkpoint(path: Path | None) -> dict[str, Any] | None:
    """None if there is nothing to resume."""
    if path is None or not path.exists():
        return None
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        step, _ = content["global_step"], content["progress"]
    except (RuntimeError, EOFError, OSError, KeyError, IndexError, TypeError, ValueError, pickle.UnpicklingError):
        print(f"The checkpoint {path} is cut short or damaged, so training starts again.", flush=True)
        return None
    print(f"Resuming from {path}, at step {step:,}", flush=True)
    return content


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


@contextmanager
def own_process_group() -> Iterator[None]:
    """Leave nothing of one DDP training behind, failed or not, or a sweep's next job would join its remains."""
    environment = dict(os.environ)
    try:
        yield
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        for name in set(os.environ) - set(environment):
            del os.environ[name]
        os.environ.update(environment)


@contextmanager
def plain_interrupt() -> Iterator[None]:
    """Lightning answers Ctrl-C with a silent exit, and ignores it from then on. Raise it, as any other call would."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from None


def fit(
    module: LightningModule,
    options: TrainerSettings,
    train_loader: Iterable | None,
    val_loader: Iterable | None = None,
    logger: Loggers = None,
    callbacks: Sequence[Callback] = (),
    checkpoint: Path | None = None,
    resume: bool = False,
) -> None:
    """Train `module` under a Trainer made from `options`. After a SIGTERM, exit with the status that reports it."""
    alone, accelerator = options.processes == 1, choose_accelerator(options)
    callbacks = list(callbacks)
    if options.progress_bar and sys.stdout.isatty() and not any(isinstance(own, ProgressBar) for own in callbacks):
        callbacks.append(TQDMProgressBar(refresh_rate=50))
    if checkpoint is not None:
        callbacks.append(Resumable(checkpoint, options))
    handles_sigterm = signal.getsignal(signal.SIGTERM) not in (None, signal.SIG_DFL)
    if handles_sigterm and threading.current_thread() is threading.main_thread():
        callbacks.insert(0, KeepSigtermHandler())
    root = Path.cwd() if checkpoint is None else checkpoint.parent
    if any(root.glob("*hpc_ckpt_*")):  # under Slurm, Lightning would resume from it, whoever wrote it
        root /= "lightning"
    with quiet_lightning(), plain_interrupt(), nullcontext() if alone else own_process_group():
        trainer = Trainer(
            accelerator=accelerator,
            devices=options.devices,
            num_nodes=options.nodes,
            strategy="auto" if alone else "ddp_find_unused_parameters_true",
            # One process has no use for Slurm's ranks, and submitit does the requeueing.
            plugins=[LightningEnvironment()] if alone else None,
            max_epochs=-1 if options.max_steps else module.settings.epochs,  # type: ignore[union-attr,arg-type]
            max_steps=options.max_steps or -1,
            precision=options.precision,  # type: ignore[arg-type]
            gradient_clip_val=options.gradient_clip_val,
            gradient_clip_algorithm=options.gradient_clip_algorithm,
            accumulate_grad_batches=options.accumulate_grad_batches,
            num_sanity_val_steps=0,
            logger=logger or False,
            callbacks=callbacks,
            default_root_dir=root,
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            enable_model_summary=False,
            enable_autolog_hparams=False,
        )
        with suppress(SIGTERMException):  # which would exit with status 0
            trainer.fit(module, train_loader, val_loader, ckpt_path=checkpoint if resume else None, weights_only=True)
            if checkpoint is not None:
                trainer.save_checkpoint(checkpoint, weights_only=False)
            trainer.strategy.barrier()
            if not trainer.received_sigterm:
                return
        raise SystemExit(128 + signal.SIGTERM)


def new_module(settings: ModelSettings, options: TrainerSettings, seed: int) -> HHSAEModule:
    """An HHSAEModule, or the subclass that `model._target_` names."""
    factory = bind_subclass(settings.module or HHSAEModule, "model._target_", HHSAEModule)
    if settings.module or settings.network:
        torch.manual_seed(seed)  # a user's layers draw their first weights from the global generator
    try:
        module = factory(seed=seed, fused=options.fused, **settings.changed())
    except TypeError as error:
        if settings.module is None:
            raise
        raise UserError(
            f"model._target_ cannot be built: {error}. Its __init__ must take **settings, and pass them to super()."
        ) from error
    module.stepper.compile = options.compile
    return module


def train(
    settings: ModelSettings,
    options: TrainerSettings,
    train_rows: Rows | Iterable,
    val_rows: Rows,
    seed: int,
    logger: Loggers = None,
    checkpoint: Path | None = None,
    callbacks: Sequence[Callback] = (),
) -> HHSAEModule:
    """Train a new network on rows, or on a loader. With `checkpoint`, resume from that file and keep it current."""
    module = new_module(settings, options, seed)
    settings, earlier = module.settings, read_checkpoint(checkpoint)
    if earlier is not None and earlier.get("finished"):
        module.on_load_checkpoint(earlier)
        module.load_state_dict(earlier["state_dict"])
        return module

    own: list[Batches] = []
    if isinstance(train_rows, Rows):
        own.append(train_rows := ShuffledBatches(train_rows, settings.batch_size, settings.epoch_steps, seed))
    val = OrderedBatches(val_rows)
    try:
        module.size_from(train_rows)
        check_subclass(module.network)
        enough = len(val_rows) >= options.processes
        fit(module, options, train_rows, val if enough else None, logger, callbacks, checkpoint, earlier is not None)
        return module
    finally:
        module.stepper.stop()
        for loader in (*own, val):
            loader.release()

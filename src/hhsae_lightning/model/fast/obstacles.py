"""What keeps a training on the plain step. A fast step knows one loss and one optimiser, and calls no hook."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint, RichProgressBar, TQDMProgressBar
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import nn
from torch.nn.modules import module as every_module

from hhsae_lightning.model.activations import GatedTopK, TopK
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.tiers import AtomTier, MotifTier

if TYPE_CHECKING:
    from hhsae_lightning.model.module import HHSAEModule

STEP_HOOKS = (
    "on_train_batch_start", "on_train_batch_end", "on_before_backward", "on_after_backward",
    "on_before_optimizer_step", "on_before_zero_grad",
)  # fmt: skip
BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
METHODS = (
    "forward", "__call__", "loss", "measured_loss", "features", "dead_atoms", "training_step", "configure_optimizers",
    "backward", "optimizer_step", "optimizer_zero_grad", "configure_gradient_clipping", "clip_gradients",
    *STEP_HOOKS, *BATCH_HOOKS,
)  # fmt: skip
TORCH_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def overridden(instance: object, base: type, names: tuple[str, ...]) -> list[str]:
    own = type(instance)
    return [name for name in names if name in vars(instance) or getattr(own, name) is not getattr(base, name)]


def watches_steps(callback: Callback) -> bool:
    """Some of Lightning's own callbacks have a hook for each step, but no need of it."""
    for bar in (TQDMProgressBar, RichProgressBar):
        if isinstance(callback, bar):
            return bool(overridden(callback, bar, STEP_HOOKS))
    if isinstance(callback, ModelCheckpoint) and not (callback._every_n_train_steps or callback._train_time_interval):
        return bool(overridden(callback, ModelCheckpoint, STEP_HOOKS))
    if isinstance(callback, LearningRateMonitor) and callback.logging_interval != "step":
        return bool(overridden(callback, LearningRateMonitor, STEP_HOOKS))
    return bool(overridden(callback, Callback, STEP_HOOKS))


def in_trainer(trainer: Trainer) -> Iterator[str]:
    if type(trainer.strategy) is not SingleDeviceStrategy:
        yield f"the strategy is {type(trainer.strategy).__name__}"
    if type(trainer.precision_plugin) is not Precision:
        yield f"the precision is {trainer.precision}"
    if trainer.gradient_clip_val:
        yield "gradients are clipped"
    if trainer.accumulate_grad_batches != 1:
        yield "gradients are accumulated"
    if torch.is_anomaly_enabled():
        yield "anomaly detection is on"
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if watches_steps(callback):
            yield f"the callback {type(callback).__name__} acts on each step"
    if (data := trainer.datamodule) is not None:  # type: ignore[attr-defined]
        for name in overridden(data, LightningDataModule, BATCH_HOOKS):
            yield f"{type(data).__name__} has its own {name}"


def in_optimizer(trainer: Trainer, network: Network) -> Iterator[str]:
    optimizer, *others = trainer.optimizers
    group, *more = optimizer.param_groups
    trained = [id(weight) for weight in network.parameters() if weight.requires_grad]
    if type(optimizer) is not torch.optim.Adam:
        yield f"the optimiser is {type(optimizer).__name__}"
    if others or more or list(map(id, group["params"])) != trained:
        yield "the optimiser does not hold just the network's weights, in one group"
    for option in ("amsgrad", "maximize", "decoupled_weight_decay", "differentiable"):
        if group.get(option):
            yield f"the optimiser has {option}"
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        yield "the optimiser has a hook"
    if any(config.interval == "step" for config in trainer.lr_scheduler_configs):
        yield "the scheduler acts on each step"


def has_hook(part: nn.Module) -> bool:
    weights = part.parameters(recurse=False)
    return (
        any(getattr(part, name) or getattr(every_module, f"_global{name}") for name in TORCH_HOOKS)
        or any(weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in weights)
    )  # fmt: skip


def in_module(module: "HHSAEModule") -> Iterator[str]:
    from hhsae_lightning.model.module import HHSAEModule  # which imports this file

    network = module.network
    for name in overridden(module, HHSAEModule, METHODS):
        yield f"{type(module).__name__} has its own {name}"
    if module.terms:
        yield f"the loss has the extra term {next(iter(module.terms))}"
    if type(network.atoms.activation) not in (GatedTopK, TopK):
        yield f"the activation is {type(network.atoms.activation).__name__}"
    for part in network.modules():
        if type(part) not in (Network, AtomTier, MotifTier, GatedTopK, TopK) or "forward" in vars(part):
            yield f"the network's {type(part).__name__} is not the built-in one"
    if any(map(has_hook, module.modules())):
        yield "the network has a hook"


def in_kernels(module: "HHSAEModule") -> Iterator[str]:
    """The CUDA graph replays the plain step's code. The numba kernels cover less."""
    network, settings = module.network, module.settings
    if module.device.type != "cpu":
        yield f"the device is {module.device.type}"
    if not network.shape.n_motifs:
        yield "there are no motifs"
    if not (network.atoms.gated and network.motifs.gated):
        yield "the activation is TopK"
    for name in ("top_down", "revival"):
        if getattr(settings, name):
            yield f"model.{name} is set"
    if any(weight.dtype != torch.float32 for weight in network.parameters()):
        yield "the weights are not float32"
    if not all(weight.requires_grad for tier in (network.atoms, network.motifs) for weight in tier.parameters()):
        yield "some weights are frozen"


def obstacles(module: "HHSAEModule") -> Iterator[str]:
    """Each reason to take the plain step, as the end of a sentence that starts with "because"."""
    yield from in_trainer(module.trainer)
    yield from in_module(module)
    yield from in_optimizer(module.trainer, module.network)
    if module.device.type != "cuda":
        yield from in_kernels(module)

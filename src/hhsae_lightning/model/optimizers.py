"""The optimiser and its schedule, from `model.optimizer` and `model.scheduler`."""

import inspect
import math
from typing import Any

import torch
from lightning import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from hhsae_lightning.errors import UserError, check_choice
from hhsae_lightning.model.parts import bind
from hhsae_lightning.model.settings import ModelSettings

LENGTHS = ("T_max", "total_steps", "total_iters")  # what torch's schedulers call the length of the training


def make_optimizer(settings: ModelSettings, weights: list[torch.nn.Parameter], trainer: Trainer) -> Optimizer:
    """`model.lr` and `model.weight_decay` apply unless the optimiser's own keywords say otherwise."""
    factory = bind(settings.optimizer or torch.optim.Adam, "model.optimizer")
    defaults: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    if factory.func in (torch.optim.Adam, torch.optim.AdamW) and "foreach" not in factory.keywords:
        # Under mixed precision, Lightning refuses to clip the gradients of a fused optimiser.
        defaults["fused"] = None if trainer.gradient_clip_val and "mixed" in trainer.precision else True
    accepted = inspect.signature(factory.func).parameters
    return factory(weights, **{k: v for k, v in defaults.items() if k in accepted and k not in factory.keywords})


def planned_epochs(trainer: Trainer) -> float:
    """How many epochs the trainer's limits allow; infinite if it has none that can be counted."""
    epochs = trainer.max_epochs if trainer.max_epochs is not None and trainer.max_epochs >= 0 else math.inf
    if trainer.max_steps > 0 and math.isfinite(trainer.num_training_batches):
        steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        epochs = min(epochs, math.ceil(trainer.max_steps / steps))
    return epochs


def make_scheduler(settings: ModelSettings, optimizer: Optimizer, trainer: Trainer) -> dict[str, Any]:
    """A scheduler, in the dict that Lightning takes."""
    if settings.scheduler is None:
        own = settings.filled()

        def share(epoch: int) -> float:
            if not epoch:  # asked before the trainer has counted its batches
                return 1.0
            epochs = planned_epochs(trainer)
            last = max((epochs if math.isfinite(epochs) else settings.epochs) - 1, 1)
            held = own.lr_hold * last
            return own.lr_end ** min(max(epoch - held, 0) / max(last - held, 1), 1)

        return {"scheduler": LambdaLR(optimizer, share)}

    spec, interval, monitor = settings.scheduler, "epoch", "val/loss"
    if isinstance(spec, dict):
        spec = dict(spec)
        interval, monitor = spec.pop("interval", interval), spec.pop("monitor", monitor)
    check_choice("model.scheduler.interval", interval, ["epoch", "step"])
    factory, lengths = bind(spec, "model.scheduler"), {}
    for name in inspect.signature(factory.func).parameters:
        if name in LENGTHS and factory.keywords.get(name) is None:
            steps = trainer.estimated_stepping_batches  # also makes the trainer count its batches
            lengths[name] = steps if interval == "step" else planned_epochs(trainer)
            if not 0 < lengths[name] < math.inf:
                raise UserError(f"The training has no set length, so model.scheduler needs its {name}.")
    scheduler = factory(optimizer, **lengths)
    watched = {"monitor": monitor} if isinstance(scheduler, ReduceLROnPlateau) else {}
    return {"scheduler": scheduler, "interval": interval, **watched}

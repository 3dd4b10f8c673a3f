"""Choose between the plain training step and a fast one. A fast step knows one loss and one optimiser."""

import math
import time
from collections.abc import Callable, Iterator

import torch
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint, RichProgressBar, TQDMProgressBar
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, nn
from torch.nn.modules import module as every_module

from hhsae_lightning.model.activations import GatedTopK, TopK
from hhsae_lightning.model.devices import GraphError
from hhsae_lightning.model.metrics import MetricsModule
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.optimizers import planned_epochs
from hhsae_lightning.model.tiers import AtomTier, MotifTier

WORTH_COMPILING = 2e8  # steps x weights, from which the kernels save more time than compiling them takes
WORTH_THREADS = 2e10  # the same, for the kernels that run on several threads and take twice as long to compile
UNFUSED = "fused is false"
FEWEST_WEIGHTS = 100_000  # a step of a smaller network takes no less time, for the calls around the sums

STEP_HOOKS = (
    "on_train_batch_start", "on_train_batch_end", "on_before_backward", "on_after_backward",
    "on_before_optimizer_step", "on_before_zero_grad",
)  # fmt: skip
BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
STEP_METHODS = (
    "forward", "__call__", "loss", "measured_loss", "features", "dead_atoms", "training_step", "configure_optimizers",
    "backward", "optimizer_step", "optimizer_zero_grad", "configure_gradient_clipping", "clip_gradients",
    *STEP_HOOKS, *BATCH_HOOKS,
)  # fmt: skip
# These have a hook for each step, but neither read a gradient nor change a weight.
HARMLESS_CALLBACKS = (TQDMProgressBar, RichProgressBar, ModelCheckpoint, LearningRateMonitor)


def overridden(instance: object, base: type, names: tuple[str, ...]) -> list[str]:
    """Those of the methods `names` for which `instance` does not use `base`'s."""
    own = type(instance)
    return [name for name in names if name in vars(instance) or getattr(own, name) is not getattr(base, name)]


def has_hook(module: nn.Module, optimizer: torch.optim.Optimizer) -> bool:
    """Whether torch would call a hook in the plain step. It has no public way to list them."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return (
        any(getattr(every_module, f"_global{kind}") for kind in kinds)
        or any(getattr(part, kind) for part in module.modules() for kind in kinds)
        or any(weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in module.parameters())
        or bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
    )


def trainer_reasons(trainer: Trainer) -> Iterator[str]:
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
        base = next((known for known in HARMLESS_CALLBACKS if isinstance(callback, known)), Callback)
        if overridden(callback, base, STEP_HOOKS):
            yield f"the callback {type(callback).__name__} acts on each step"
    if (data := trainer.datamodule) is not None:  # type: ignore[attr-defined]
        for name in overridden(data, LightningDataModule, BATCH_HOOKS):
            yield f"{type(data).__name__} has its own {name}"


def module_reasons(module: MetricsModule, built_in: type) -> Iterator[str]:
    network = module.network
    for name in overridden(module, built_in, STEP_METHODS):
        yield f"{type(module).__name__} has its own {name}"
    for name in module.settings.terms:
        yield f"the loss has the extra term {name}"
    if type(network.atoms.activation) not in (GatedTopK, TopK):
        yield f"the activation is {type(network.atoms.activation).__name__}"
    for part in network.modules():
        if type(part) not in (Network, AtomTier, MotifTier, GatedTopK, TopK) or "forward" in vars(part):
            yield f"the network's {type(part).__name__} is not the built-in one"
    if has_hook(module, module.trainer.optimizers[0]):
        yield "the network or the optimiser has a hook"


def optimizer_reasons(trainer: Trainer, network: Network) -> Iterator[str]:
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
    if any(config.interval == "step" for config in trainer.lr_scheduler_configs):
        yield "the scheduler acts on each step"


def kernel_reasons(module: MetricsModule) -> Iterator[str]:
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


def reasons_for_plain_step(module: MetricsModule, built_in: type) -> Iterator[str]:
    """Each is the end of a sentence that starts with "because"."""
    yield from trainer_reasons(module.trainer)
    yield from module_reasons(module, built_in)
    yield from optimizer_reasons(module.trainer, module.network)
    if module.device.type != "cuda":
        yield from kernel_reasons(module)


def addresses(module: MetricsModule) -> list[int]:
    """A fast step works on the memory that these had when it was built."""
    return [tensor.data_ptr() for tensor in (module.weights, *module.network.parameters())]


class Stepper:
    """Holds the fast step while one is taken. `built_in` is the module class whose plain step that equals."""

    def __init__(self, fused: bool | None, built_in: type) -> None:
        self.fused, self.built_in = fused, built_in
        self.compile = False  # torch.compile the graphed step
        self.path, self.reason = "sparse", ""
        self.compile_seconds = 0.0
        self.step: Callable[[Tensor, Tensor], Tensor] | None = None  # trains on a batch, and returns its loss
        self.checked = False  # since a callback last had the chance to change something
        self.addresses: list[int] = []

    def start(self, module: MetricsModule) -> None:
        began, self.addresses = time.perf_counter(), addresses(module)
        reason = UNFUSED if self.fused is False else next(reasons_for_plain_step(module, self.built_in), "")
        if reason:
            self.take_plain_step(reason)
        elif module.device.type == "cuda" and self.fused is None:
            self.take_plain_step("the graphed step has not been measured on a GPU (trainer.fused=true takes it)")
        elif module.device.type == "cuda":
            from hhsae_lightning.model.fast.graphed import GraphedStep

            self.take("graphed", GraphedStep(module, self.compile))
        else:
            self.start_fused(module)
        self.compile_seconds = time.perf_counter() - began

    def start_fused(self, module: MetricsModule) -> None:
        from hhsae_lightning.model.fast import compiling, fused  # numba is needed on this path alone

        trainer, size = module.trainer, sum(weight.numel() for weight in module.network.parameters())
        steps = planned_epochs(trainer) * trainer.num_training_batches
        steps = min(steps, trainer.max_steps if trainer.max_steps >= 0 else math.inf)
        threads, work = fused.share_threads(), steps * max(size, FEWEST_WEIGHTS)
        threads = threads if work >= WORTH_THREADS or compiling.is_compiled(threads) else 1
        if self.fused is None and work < WORTH_COMPILING and not compiling.is_compiled(threads):
            self.take_plain_step(
                "compiling the fused step would take longer than it saves (trainer.fused=true compiles it)"
            )
            return
        compiling.compile_kernels(threads)
        if fused.agrees_with_plain_step(module, threads):
            self.take("fused", fused.FusedStep(module, threads))
        else:
            self.take_plain_step("the loss is no longer the one that the fused step computes")

    def take(self, path: str, step: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.path, self.reason, self.step = path, "", step
        rank_zero_info(f"Taking the {path} step.")

    def take_plain_step(self, reason: str) -> None:
        self.path, self.reason, self.step = "sparse", reason, None
        rank_zero_info(f"Taking the plain step, because {reason}.")

    def is_fast(self, module: MetricsModule) -> bool:
        """Whether the next batch gets a fast step."""
        if self.step is not None and not self.checked:
            replaced = "the weights were replaced" if self.addresses != addresses(module) else ""
            if reason := next(reasons_for_plain_step(module, self.built_in), replaced):
                self.take_plain_step(reason)
            self.checked = True
        return self.step is not None

    def run(self, x: Tensor, y: Tensor) -> Tensor | None:
        """Train on a batch and return its loss; or change nothing and return None, if the plain step must take over."""
        assert self.step is not None
        try:
            return self.step(x, y)
        except GraphError as error:
            self.take_plain_step(str(error))
            return None

    def stop(self) -> None:
        """Let go of the step, so that a CUDA graph is freed."""
        self.step = None

    def __getstate__(self) -> dict:
        return vars(self) | {"step": None}  # a copy of the module must not train the original's weights

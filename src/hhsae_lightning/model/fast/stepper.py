"""Takes a fast step in the plain one's place, and keeps Lightning's counts as if it had taken the plain one."""

import math
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from lightning import Trainer
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from hhsae_lightning.data.batches import ShuffledBatches
from hhsae_lightning.model.fast.graphed import GraphedStep
from hhsae_lightning.model.fast.obstacles import obstacles
from hhsae_lightning.model.optimizers import planned_epochs

if TYPE_CHECKING:
    from hhsae_lightning.model.module import HHSAEModule

Batch = tuple[Tensor, Tensor]
BLOCK = 100  # the most steps between two returns to Lightning, whose own work would add half to a fused step
WORTH_COMPILING = 2e8  # steps x weights, from which the kernels save more time than compiling them takes
SMALLEST = 100_000  # a step of a network with fewer weights takes no less time, for the calls around the sums


def batches_to_spare(trainer: Trainer) -> int:
    """How many batches follow this one before the next at which Lightning validates, ends the epoch or stops."""
    if not isinstance(trainer.train_dataloader, ShuffledBatches) or trainer.val_check_batch is None:
        return 0
    loop = trainer.fit_loop.epoch_loop
    counted = loop.total_batch_idx if trainer.check_val_every_n_epoch is None else loop.batch_idx
    distances = [BLOCK, trainer.num_training_batches - 1 - loop.batch_idx, -(counted + 1) % trainer.val_check_batch]
    if trainer.max_steps >= 0:
        distances.append(trainer.max_steps - 1 - trainer.global_step)
    return max(int(min(distances)) - 1, 0)


def run_ahead(trainer: Trainer, first: Batch) -> Iterator[Batch]:
    """`first`, and the batches that Lightning can spare, counted as the steps that they become."""
    yield first
    loop, fetcher, count = trainer.fit_loop.epoch_loop, trainer.fit_loop._data_fetcher, batches_to_spare(trainer)
    if count:
        assert fetcher is not None
        yield from (next(fetcher)[0] for _ in range(count))
        loop.batch_progress.increment_by(count)
        loop.automatic_optimization.optim_progress.optimizer.step.increment_by(count)
        loop._batches_that_stepped += count


def addresses(module: "HHSAEModule") -> list[int]:
    """A fast step works on the memory that these had when it was built."""
    return [tensor.data_ptr() for tensor in (module.weights, *module.network.parameters())]


class Stepper:
    """Holds no reference to its module, and drops the step when training ends, so that a CUDA graph is freed."""

    def __init__(self, fused: bool | None) -> None:
        self.fused = fused
        self.compile = False  # torch.compile the graphed step
        self.path, self.reason = "sparse", ""
        self.compile_seconds = 0.0
        self.step: Callable[[Iterator[Batch]], Tensor] | None = None
        self.checked = False
        self.memory: list[int] = []

    @property
    def sentence(self) -> str:
        return f"Taking the plain step, because {self.reason}." if self.reason else f"Taking the {self.path} step."

    def start(self, module: "HHSAEModule") -> None:
        began, self.step = time.perf_counter(), None
        self.reason = "fused is false" if self.fused is False else next(obstacles(module), "")
        if not self.reason and module.device.type == "cuda":
            self.path, self.step = "graphed", GraphedStep(module, self.compile)
        elif not self.reason:
            self.start_fused(module)
        if self.reason:
            self.path = "sparse"
        self.memory = addresses(module)
        self.compile_seconds = time.perf_counter() - began

    def start_fused(self, module: "HHSAEModule") -> None:
        from hhsae_lightning.model.fast import compiling, fused  # numba is needed on this path alone

        trainer, size = module.trainer, sum(weight.numel() for weight in module.network.parameters())
        steps = planned_epochs(trainer) * trainer.num_training_batches
        steps = min(steps, trainer.max_steps if trainer.max_steps >= 0 else math.inf)
        threads = fused.share_threads()
        if self.fused is None and steps * max(size, SMALLEST) < WORTH_COMPILING and not compiling.is_compiled(threads):
            self.reason = "compiling the fused step would take longer than it saves (trainer.fused=true compiles it)"
            return
        compiling.compile_kernels(threads)
        if fused.agrees_with_plain_step(module):
            self.path, self.step = "fused", fused.FusedStep(module)
        else:
            self.reason = "the loss is no longer the one that the fused step computes"

    def is_fast(self, module: "HHSAEModule") -> bool:
        if self.step is not None and not self.checked:
            moved = self.memory != addresses(module)
            if reason := next(obstacles(module), "the weights were replaced" if moved else ""):
                self.path, self.reason, self.step = "sparse", reason, None
                rank_zero_info(self.sentence)
            self.checked = True
        return self.step is not None

    def run(self, module: "HHSAEModule", x: Tensor, y: Tensor) -> Tensor:
        """Train on this batch and maybe more. Lightning's own backward pass and step then find nothing to do."""
        assert self.step is not None
        return self.step(run_ahead(module.trainer, (x, y))).requires_grad_()

    def stop(self) -> None:
        self.step = None

    def __getstate__(self) -> dict:
        return vars(self) | {"step": None}  # a copy of the module must not train the original's weights

"""Batches as row numbers into one resident tensor, which costs far less than a DataLoader."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

BLOCK = 50


@dataclass
class Batches:
    """Shuffled passes, cut into equal batches. They depend on seed and epoch alone, so a resumed run repeats them.

    They come in blocks (steps, batch), since Lightning's work per item would be a fifth of a step.
    Under DDP each process takes its own slice of the batch that one process would have had.
    """

    n_rows: int
    batch_size: int
    steps: int
    seed: int
    epoch: Callable[[], int]
    device: torch.device
    rank: int = 0
    processes: int = 1

    @property
    def block(self) -> int:
        return BLOCK if self.processes == 1 else 1  # DDP expects one backward pass per item

    def __len__(self) -> int:
        return math.ceil(self.steps / self.block)

    def __iter__(self) -> Iterator[Tensor]:
        random = np.random.default_rng([self.seed, self.epoch()])
        size = min(self.batch_size, self.n_rows)
        size = max(size - size % self.processes, self.processes)
        needed = self.steps * size
        passes = [
            random.choice(self.n_rows, min(needed, self.n_rows), replace=False)
            for _ in range(math.ceil(needed / self.n_rows))
        ]
        order = np.concatenate(passes)[:needed].reshape(self.steps, size)[:, self.rank :: self.processes]
        yield from torch.from_numpy(order.copy()).to(self.device).split(self.block)

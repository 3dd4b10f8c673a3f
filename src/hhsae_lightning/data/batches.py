"""Batches `(x, y)` cut from one resident tensor, since a DataLoader would cost as much as a training step."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hhsae_lightning.data.rows import Rows, step_share
from hhsae_lightning.errors import UserError

ORDERED_BATCH = 512
AUTO_STEPS = 100  # in an epoch


def as_batch(batch: Any) -> tuple[Tensor, Tensor]:
    """Any loader's batch as `x` (batch, n_features) and `y` (batch,), int64. With no `y`, no row is a case."""
    batch = batch[0] if isinstance(batch, tuple | list) and len(batch) == 1 else batch
    if isinstance(batch, Tensor):
        batch = batch, torch.zeros(batch.shape[:1], dtype=torch.int64, device=batch.device)
    if not (isinstance(batch, tuple | list) and len(batch) == 2 and all(isinstance(part, Tensor) for part in batch)):
        raise UserError("A batch must be a tensor x, or a pair of tensors (x, y) as TensorDataset(x, y) gives.")
    x, y = batch
    if x.dim() != 2 or y.numel() != len(x):
        raise UserError(f"x must be (rows, features) and y (rows,), but they are {[*x.shape]} and {[*y.shape]}.")
    if y.is_cpu and ((y != 0) & (y != 1)).any():  # on a GPU, looking would stall it
        raise UserError(f"y must be 1 for the rare event and 0 otherwise, but it holds {y.unique()[:6].tolist()}.")
    return x, y.reshape(-1).long()


def collect(loader: Iterable, most: float = math.inf) -> Rows:
    """The rows of any loader, up to about `most`."""
    if isinstance(loader, Batches):
        return loader.rows
    if isinstance(loader, Iterator):
        raise UserError("The batches are read more than once, so they cannot be an iterator. Use a DataLoader.")
    xs, ys, count = [], [], 0
    with torch.random.fork_rng(devices=[]):  # a look at a shuffled loader must not change its later order
        for x, y in map(as_batch, loader):
            xs.append(x.detach().cpu().float())
            ys.append(y.cpu())
            if (count := count + len(y)) >= most:
                break
    if not count:
        raise UserError("The DataLoader gave no rows. Check its data set, and its drop_last.")
    return Rows(torch.cat(xs).numpy(), torch.cat(ys).numpy())


def rank_and_world_size() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


class Batches:
    def __init__(self, rows: Rows, batch_size: int) -> None:
        self.rows, self.batch_size = rows, batch_size
        self.x, self.y = torch.as_tensor(rows.x), torch.from_numpy(np.asarray(rows.y).astype(np.int64))

    def move(self, device: torch.device) -> None:
        """Keep the rows on `device`, so that no batch has to be copied there."""
        self.x, self.y = self.x.to(device), self.y.to(device)

    def release(self) -> None:
        """Let go of the rows. Lightning's objects refer to each other, so they keep a loader long after training."""
        del self.rows, self.x, self.y


class OrderedBatches(Batches):
    """Every row once, in order. Under DDP the processes share them out, in equally many batches."""

    def __init__(self, rows: Rows, batch_size: int = ORDERED_BATCH) -> None:
        super().__init__(rows, batch_size)

    def __len__(self) -> int:
        return math.ceil(len(self.y) / (self.batch_size * rank_and_world_size()[1]))

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        rank, processes = rank_and_world_size()
        if len(self):
            x, y = (part[rank::processes].tensor_split(len(self)) for part in (self.x, self.y))
            yield from zip(x, y, strict=True)


class ShuffledBatches(Batches):
    """`steps` equal batches an epoch. They depend on the seed and epoch alone, so a resumed run repeats them.

    Under DDP each process takes its own slice of the batch that one process would have had.
    """

    def __init__(self, rows: Rows, batch_size: int, steps: int | str | None, seed: int) -> None:
        super().__init__(rows, batch_size)
        self.steps, self.seed = epoch_length(steps, len(rows), rows.x.shape[1], batch_size), seed
        self.count, self.probabilities = len(rows), draw_probabilities(rows)
        self.epoch, self.done, self.resumed = 0, 0, (0, 0)

    def __len__(self) -> int:
        return self.steps

    @property
    def sampler(self) -> "ShuffledBatches":
        """Lightning tells a loader's sampler the epoch."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "done": self.done}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.resumed = state["epoch"], state["done"] % self.steps

    def order(self, rank: int, processes: int) -> np.ndarray:
        """This epoch's row numbers -> (steps, batch)."""
        random, n_rows = np.random.default_rng([self.seed, self.epoch]), self.count
        size = min(self.batch_size, n_rows)
        size = max(size - size % processes, processes)
        needed = self.steps * size
        if self.probabilities is not None:
            drawn = random.choice(n_rows, needed, p=self.probabilities)
        else:
            passes = range(math.ceil(needed / n_rows))
            drawn = np.concatenate([random.choice(n_rows, min(needed, n_rows), replace=False) for _ in passes])
        return drawn[:needed].reshape(self.steps, size)[:, rank::processes]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.from_numpy(self.order(*rank_and_world_size()).copy()).to(self.x.device)
        (epoch, done), self.resumed = self.resumed, (0, 0)
        self.done = done if epoch == self.epoch else 0
        for rows in order[self.done :]:
            self.done += 1
            yield self.take(rows)

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.x.index_select(0, rows), self.y.take(rows)


class StreamedBatches(ShuffledBatches):
    """Of `count` unlabelled rows, whose features `read` gives by their numbers. `rows` are a sample of them."""

    def __init__(
        self, rows: Rows, batch_size: int, steps: int | str | None, seed: int, count: int, read: Callable
    ) -> None:
        super().__init__(rows, batch_size, epoch_length(steps, count, rows.x.shape[1], batch_size), seed)
        self.count, self.read = count, read

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.read(rows.cpu().numpy())).to(rows.device), torch.zeros_like(rows)


def epoch_length(steps: int | str | None, n_rows: int, n_features: int, batch_size: int) -> int:
    """What `model.epoch_steps` comes to."""
    one_pass = math.ceil(n_rows / batch_size)
    if isinstance(steps, str):
        return min(max(round(AUTO_STEPS * step_share(n_features)), 2 * one_pass), AUTO_STEPS)
    return steps or one_pass


def draw_probabilities(rows: Rows) -> np.ndarray | None:
    """Each row's chance of a draw (rows,): by its weight within its class. None where all are equal."""
    y = np.asarray(rows.y)
    relative = rows.weights * np.bincount(y)[y] / np.bincount(y, rows.weights)[y]
    return None if np.allclose(relative, 1) else relative / relative.sum()

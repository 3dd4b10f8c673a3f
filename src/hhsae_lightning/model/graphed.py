"""Replay a whole training step as one CUDA graph: at these sizes a GPU waits on launches, not on sums."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


class GraphedStep:
    """Captures `step(rows)`, which must not sync with the host and must change its state in place."""

    def __init__(self, step: Callable[[Tensor], None], rows: Tensor, state: Callable[[], Iterable[Tensor]]) -> None:
        """`rows` (1, batch) is an example input. The warm-up leaves no trace in the tensors of `state()`."""
        self.rows = rows.clone()
        before = {id(tensor): tensor.detach().clone() for tensor in state()}
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                step(self.rows)
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            step(self.rows)
        for tensor in state():  # the optimizer's state is new after a fresh start, and starts at zero
            tensor.detach().copy_(before.get(id(tensor), torch.zeros_like(tensor)))

    def __call__(self, block: Tensor) -> None:
        """One step for each line of `block` (steps, batch)."""
        for rows in block.split(1):
            self.rows.copy_(rows)
            self.graph.replay()

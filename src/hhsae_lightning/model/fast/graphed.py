"""Replay a whole training step as one CUDA graph: at these sizes a GPU waits on launches, not on sums."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from hhsae_lightning.model import loss

if TYPE_CHECKING:
    from hhsae_lightning.model.module import HHSAEModule


def capturable_twin(optimizer: torch.optim.Optimizer, device: torch.device) -> torch.optim.Adam:
    """An Adam that a graph can hold, on the state of `optimizer`. Checkpoints stay the same for every step."""
    group = optimizer.param_groups[0]
    rate = torch.tensor(float(group["lr"]), device=device)
    options = {name: group[name] for name in ("betas", "eps", "weight_decay")}
    twin = torch.optim.Adam(group["params"], rate, fused=True, capturable=True, **options)
    twin.state = optimizer.state
    for state in twin.state.values():
        state["step"] = state["step"].to(device, torch.float32)
    return twin


class GraphedStep:
    """Captures a step for each shape of batch that it meets."""

    def __init__(self, module: "HHSAEModule", compiled: bool) -> None:
        self.network, self.weights, self.diagnostics = module.network, module.weights, module.diagnostics["train"]
        self.settings, self.idle = module.settings, module.idle
        self.optimizer = module.trainer.optimizers[0]
        self.adam = capturable_twin(self.optimizer, module.device)
        self.evaluate = torch.compile(loss.evaluate, dynamic=False) if compiled else loss.evaluate
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor, Tensor]] = {}  # with x, y and the loss

    def learn(self, x: Tensor, y: Tensor) -> Tensor:
        """One step, which never waits for the device and changes its state in place."""
        self.adam.zero_grad()
        dead = self.idle[: self.network.shape.n_atoms] >= self.settings.dead_epochs if self.settings.revival else None
        outcome = self.evaluate(self.network, x, self.settings.top_down, dead)
        value = loss.total(outcome.terms, y, self.weights)
        value.backward()
        self.adam.step()
        self.network.normalize()
        self.diagnostics.add(outcome, y, value)
        return value.detach()

    def state(self) -> Iterator[Tensor]:
        yield from self.network.parameters()
        yield from self.diagnostics.sums.values()
        for moments in self.adam.state.values():
            yield from moments.values()

    def capture(self, x: Tensor, y: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor, Tensor]:
        """The warm-up leaves no trace in `state()`."""
        x, y = x.clone(), y.clone()
        before = {id(tensor): tensor.detach().clone() for tensor in self.state()}
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self.learn(x, y)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream):
            value = self.learn(x, y)
        for tensor in self.state():  # the optimizer's state is new after a fresh start, and starts at zero
            tensor.detach().copy_(before.get(id(tensor), torch.zeros_like(tensor)))
        return graph, x, y, value

    def __call__(self, batches: Iterator[tuple[Tensor, Tensor]]) -> Tensor:
        """A step for each batch. Returns the last one's loss."""
        self.adam.param_groups[0]["lr"].fill_(self.optimizer.param_groups[0]["lr"])
        for x, y in batches:
            if len(y) not in self.graphs:
                self.graphs[len(y)] = self.capture(x, y)
            graph, its_x, its_y, value = self.graphs[len(y)]
            its_x.copy_(x)
            its_y.copy_(y)
            graph.replay()
        self.adam.zero_grad()  # the graph keeps its own; Lightning's step must find none
        return value.clone()

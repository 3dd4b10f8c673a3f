"""Training speed at the paper's sizes, through Lightning, on random rows. Needs only torch and lightning.

python -m experiments.speed steps      ours against the dense twin, sparsify and the floor, interleaved
python -m experiments.speed clinical   the paper's clinical training, and one epoch of full IEEE size
python -m experiments.speed scaling    time and memory at ten times the rows, and the atoms
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing import get_context

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from experiments.dense_twin import dense_terms
from hhsae_lightning.model import loss
from hhsae_lightning.model.module import HHSAEModule, Rows
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.model.sizing import build_network
from hhsae_lightning.model.training import fit

PAPER = ModelSettings(
    32, 2048, 12, 128, 4, context="trained", bridge_weight=1.0, weighted_l1=False, gate_l1=0.0, lr=3e-4,
    weight_decay=1e-5, epochs=150, epoch_steps=None,
)  # fmt: skip
Step = Callable[[Tensor], None]


class Rival(HHSAEModule):
    """The same loop and batches, with another step and no diagnostics."""

    def on_train_epoch_end(self) -> None:
        pass

    def stepping(self, objective: Callable[[Tensor, Tensor], Tensor], after: Callable[[], None]) -> Step:
        optimizer, (x, y) = self.trainer.optimizers[0], self.rows["train"]

        def step(block: Tensor) -> None:
            for batch in block:
                optimizer.zero_grad()
                objective(x[batch], y[batch]).backward()
                optimizer.step()
                after()

        return step


class Dense(Rival):
    def sparse_step(self, batch: Tensor) -> Step:
        return self.stepping(
            lambda x, y: loss.total(dense_terms(self.network, x), y, self.weights), self.network.normalize
        )


class Floor(Rival):
    """One encoder product, torch's top-k, and torch's fused Adam over all the weights."""

    def sparse_step(self, batch: Tensor) -> Step:
        for weight in self.network.parameters():
            weight.grad = 1e-3 * torch.randn_like(weight)
        optimizer, atoms, x = self.trainer.optimizers[0], self.network.atoms, self.rows["train"].x

        def step(block: Tensor) -> None:
            for batch in block:
                (x[batch] @ atoms.encoder.detach().T).topk(atoms.k, sorted=False)
                optimizer.step()

        return step


class Sparsify(Rival):
    """EleutherAI's top-k autoencoder, at the size of the atom tier alone."""

    def configure_optimizers(self) -> torch.optim.Optimizer:
        from sparsify import SparseCoder, SparseCoderConfig

        shape = self.network.shape
        self.coder = SparseCoder(
            shape.n_features, SparseCoderConfig(num_latents=shape.n_atoms, k=shape.k_atoms), self.device
        )
        return torch.optim.Adam(self.coder.parameters(), self.settings.lr, fused=True)

    def sparse_step(self, batch: Tensor) -> Step:
        return self.stepping(lambda x, y: self.coder(x).fvu, self.coder.set_decoder_norm_to_unit_norm)


class Clock(Callback):
    """The seconds of each epoch, with all of Lightning's own work."""

    def __init__(self) -> None:
        self.marks: list[float] = []

    def mark(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if pl_module.device.type == "cuda":
            torch.cuda.synchronize()
        self.marks.append(time.perf_counter())

    on_train_epoch_start = on_train_end = mark


def epoch_seconds(
    kind: type[HHSAEModule], settings: ModelSettings, options: TrainerSettings, rows: int, width: int
) -> list[float]:
    torch.manual_seed(0)
    train = Rows(torch.randn(rows, width), (torch.rand(rows) < 0.01).long())
    network, clock = build_network(settings, *train, seed=0), Clock()
    fit(kind(network, settings, options, train, Rows(train.x[:0], train.y[:0]), seed=0), callbacks=(clock,))
    return torch.tensor(clock.marks, dtype=torch.float64).diff().tolist()


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def steps(options: TrainerSettings, rounds: int) -> None:
    plain = replace(options, fused=False)
    contenders = {
        "ours": (HHSAEModule, options),
        "sparse PyTorch": (HHSAEModule, plain),
        "dense twin": (Dense, plain),
        "floor": (Floor, plain),
    }
    if find_spec("sparsify"):
        contenders["sparsify"] = (Sparsify, plain)
    else:
        print("sparsify is left out: install the benchmarks extra.")
    settings = replace(PAPER, epochs=2, epoch_steps=50)  # the first epoch warms up
    print("| features | contender | ms a step | times ours |\n|---|---|---|---|")
    for width in (29, 392):
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, (kind, chosen) in contenders.items():
                times[name].append(epoch_seconds(kind, settings, chosen, 25_265, width)[1] / 50 * 1000)
        for name, own in times.items():
            ratios = [theirs / ours for theirs, ours in zip(own, times["ours"], strict=True)]
            print(f"| {width} | {name} | {spread(own)} | {spread(ratios)} |", flush=True)


def clinical(options: TrainerSettings, rounds: int) -> None:
    epochs = epoch_seconds(HHSAEModule, PAPER, options, 25_265, 29)
    print(f"25,265 x 29, 150 epochs: {sum(epochs):.1f} s, of which the first epoch, with compiling, {epochs[0]:.1f} s")
    epochs = epoch_seconds(HHSAEModule, replace(PAPER, epochs=2), options, 590_540, 392)
    print(f"590,540 x 392: {epochs[1]:.2f} s an epoch; the first {epochs[0]:.2f} s")


def one_size(options: TrainerSettings, rows: int, n_atoms: int) -> tuple[float, float]:
    seconds = epoch_seconds(HHSAEModule, replace(PAPER, epochs=2, n_atoms=n_atoms), options, rows, 29)[1]
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def scaling(options: TrainerSettings, rounds: int) -> None:
    print("| rows x 29 | atoms | s an epoch | peak host MB |\n|---|---|---|---|")
    for rows, n_atoms in ((25_265, 2048), (252_650, 2048), (25_265, 20_480)):
        with ProcessPoolExecutor(1, get_context("forkserver")) as fresh:  # "spawn" would inherit our peak memory
            seconds, memory = fresh.submit(one_size, options, rows, n_atoms).result()
        print(f"| {rows:,} | {n_atoms:,} | {seconds:.2f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    parts = {"steps": steps, "clinical": clinical, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--accelerator", default="auto")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    chosen = TrainerSettings(given.accelerator, compile=given.compile, progress_bar=False)
    on_gpu = torch.cuda.is_available() and given.accelerator != "cpu"
    print(
        f"torch {torch.__version__}, "
        + (torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU thread(s)")
    )
    for part in given.parts:
        parts[part](chosen, given.rounds)

"""Plain peers of the autoencoder.

sparsify needs: pip install eai-sparsify
"""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

BATCH = 256


class Dictionary(NamedTuple):
    encode: Callable[[np.ndarray], sparse.csr_matrix]  # rows -> atoms
    rebuild: Callable[[np.ndarray], np.ndarray]  # rows -> rows, in their own numbers
    seconds: float  # of CPU, to train

    def figures(self, held: np.ndarray) -> dict[str, float]:
        shares = self.encode(held).getnnz(0) / len(held)
        variance = 1 - np.square(held - self.rebuild(held)).sum() / np.square(held - held.mean(0)).sum()
        use = {"dead": np.mean(shares == 0), "dense": np.mean(shares > 0.1)}
        return {"variance": variance, **use, "CPU s": self.seconds}


def batches(x: Tensor, optimizer: torch.optim.Optimizer, steps: int) -> Iterator[Tensor]:
    """Steps the `optimizer` after each batch, at a rate that falls to zero over the second half."""
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 - 2 * step / steps))
    for _ in range(steps):
        optimizer.zero_grad()
        yield x[torch.randint(len(x), (BATCH,))]
        optimizer.step()
        schedule.step()


def around(codes: Callable, decode: Callable, rows: np.ndarray, n_atoms: int, seconds: float) -> Dictionary:
    """`codes` and `decode` work on the `rows` as `scaled` gives them."""
    centre, scale = rows.mean(0), rows.std(0, dtype=float).mean()

    @torch.no_grad()
    def encode(x: np.ndarray) -> sparse.csr_matrix:
        values, indices = codes(torch.tensor((x - centre) / scale, dtype=torch.float32))
        return sparse.csr_matrix(torch.zeros(len(x), n_atoms).scatter(1, indices, values).numpy())

    return Dictionary(encode, lambda x: decode(encode(x)) * scale + centre, seconds)


def scaled(rows: np.ndarray) -> Tensor:
    return torch.tensor((rows - rows.mean(0)) / rows.std(0, dtype=float).mean(), dtype=torch.float32)


def top_k(rows: np.ndarray, n_atoms: int, k: int, steps: int, seed: int, lr: float = 3e-3) -> Dictionary:
    torch.manual_seed(seed)
    start, x = time.process_time(), scaled(rows)
    decoder = nn.Parameter(F.normalize(torch.randn(n_atoms, x.shape[1])))
    encoder, bias = nn.Parameter(decoder.detach().clone()), nn.Parameter(torch.zeros(n_atoms))

    def codes(batch: Tensor) -> tuple[Tensor, Tensor]:
        values, indices = F.linear(batch, encoder, bias).topk(k, sorted=False)
        return values.relu(), indices

    for batch in batches(x, torch.optim.Adam([encoder, bias, decoder], lr, fused=True), steps):
        decoder.data = F.normalize(decoder.data)
        values, indices = codes(batch)
        F.mse_loss(F.embedding_bag(indices, decoder, per_sample_weights=values, mode="sum"), batch).backward()
    return around(codes, lambda atoms: atoms @ decoder.detach().numpy(), rows, n_atoms, time.process_time() - start)


def sparsify(rows: np.ndarray, n_atoms: int, k: int, steps: int, seed: int, lr: float = 3e-3) -> Dictionary:
    """Its SparseCoder, under the steps of its own trainer with Adam. That trainer needs a language model."""
    from sparsify import SparseCoder, SparseCoderConfig

    torch.manual_seed(seed)
    start, x = time.process_time(), scaled(rows)
    coder = SparseCoder(x.shape[1], SparseCoderConfig(num_latents=n_atoms, k=k))
    for batch in batches(x, torch.optim.Adam(coder.parameters(), lr, fused=True), steps):
        coder.set_decoder_norm_to_unit_norm()
        coder(batch).fvu.backward()
        coder.remove_gradient_parallel_to_decoder_directions()
    decoder, offset, seconds = coder.W_dec.detach().numpy(), coder.b_dec.detach().numpy(), time.process_time() - start
    return around(lambda x: coder.encode(x)[:2], lambda atoms: atoms @ decoder + offset, rows, n_atoms, seconds)

"""Sparse codes, and products with them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

SMALL_TABLE = 24_000  # entries


class SparseCode(NamedTuple):
    """The k chosen units of each row. All others are zero, as is a chosen unit whose gate is shut."""

    values: Tensor  # (batch, k), float
    indices: Tensor  # (batch, k), int64


def take(table: Tensor, indices: Tensor) -> Tensor:
    """Rows of `table` (n, ...) at `indices` (batch, k) -> (batch, k, ...)."""
    return table.index_select(0, indices.flatten()).view(*indices.shape, *table.shape[1:])


def is_small(table: Tensor) -> bool:
    """Whether a dense product and its gradient cost less than picking rows of `table` and scattering them back."""
    return table.numel() <= SMALL_TABLE and torch.is_grad_enabled()


def to_dense(code: SparseCode, n_units: int) -> Tensor:
    """The code with its zeros written out -> (batch, n_units)."""
    return code.values.new_zeros(len(code.values), n_units).scatter_add_(1, code.indices, code.values)


def combine(code: SparseCode, table: Tensor) -> Tensor:
    """`code @ table`, touching k rows of `table` (n, width) per row -> (batch, width)."""
    if code.indices.shape[1] == len(table) or is_small(table):
        return to_dense(code, len(table)) @ table
    if table.is_cuda:
        # embedding_bag's CUDA backward sorts, which costs dozens of launches.
        return (code.values.unsqueeze(2) * take(table, code.indices)).sum(1)
    return F.embedding_bag(code.indices, table, per_sample_weights=code.values.to(table.dtype), mode="sum")

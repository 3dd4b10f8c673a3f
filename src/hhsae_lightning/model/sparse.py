"""Sparse codes, and products with them."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F


class SparseCode(NamedTuple):
    """The k chosen units of each row. All others are zero, as is a chosen unit whose gate is shut."""

    values: Tensor  # (batch, k), float
    indices: Tensor  # (batch, k), int64


def take(table: Tensor, indices: Tensor) -> Tensor:
    """Rows of `table` (n, ...) at `indices` (batch, k) -> (batch, k, ...)."""
    return table.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def to_dense(code: SparseCode, n_units: int) -> Tensor:
    """-> (batch, n_units)"""
    return code.values.new_zeros(len(code.values), n_units).scatter_add(1, code.indices, code.values)


def combine(code: SparseCode, table: Tensor) -> Tensor:
    """`code @ table`, touching k rows of `table` (n, width) per row -> (batch, width)."""
    if code.indices.shape[1] == len(table):
        return to_dense(code, len(table)) @ table
    if table.is_cuda:
        # embedding_bag's CUDA backward sorts, which costs dozens of launches.
        return (code.values.unsqueeze(2) * take(table, code.indices)).sum(1)
    return F.embedding_bag(code.indices, table, per_sample_weights=code.values.to(table.dtype), mode="sum")

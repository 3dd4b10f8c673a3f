"""One number of threads for every library, so that parallel jobs do not fight over cores.

torch keeps that number, and is imported only when it is asked for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


def n_threads() -> int:
    """torch's count, which follows OMP_NUM_THREADS. Left to itself, LightGBM stalls when cores are shared."""
    import torch

    return torch.get_num_threads()


def set_threads(count: int | None) -> None:
    if count is not None:
        import torch

        torch.set_num_threads(count)
        pools().limit(limits=count, user_api="blas")


@cache
def pools() -> ThreadpoolController:
    """Those of BLAS and OpenMP. The search for them is slow."""
    return ThreadpoolController()


@contextmanager
def torch_on_one_thread() -> Iterator[None]:
    import torch

    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)

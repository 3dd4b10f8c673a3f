"""One number of threads for every library, so that parallel jobs do not fight over cores."""

import torch


def n_threads() -> int:
    """torch's count, which follows OMP_NUM_THREADS. Left to itself, LightGBM stalls when cores are shared."""
    return torch.get_num_threads()


def set_threads(count: int | None) -> None:
    if count is not None:
        torch.set_num_threads(count)

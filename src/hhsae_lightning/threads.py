"""One number of threads for every library, so that parallel jobs do not fight over cores."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


@dataclass
class Worker:
    """What the main thread tells a background thread."""

    threads: int  # its share of the cores
    cancelled: threading.Event = field(default_factory=threading.Event)


WORKER: ContextVar[Worker | None] = ContextVar("worker", default=None)  # None on the main thread


def n_threads() -> int:
    """torch's count, which follows OMP_NUM_THREADS. Left to itself, LightGBM stalls when cores are shared."""
    return worker.threads if (worker := WORKER.get()) else torch.get_num_threads()


def stop_if_cancelled() -> None:
    """Long work calls this often, because Python cannot interrupt a background thread from outside."""
    if (worker := WORKER.get()) and worker.cancelled.is_set():
        raise CancelledError


def set_threads(count: int | None) -> None:
    if count is not None:
        torch.set_num_threads(count)


@cache
def pools() -> ThreadpoolController:
    """Those of BLAS and OpenMP. The search for them is slow, and can deadlock with an import in another thread."""
    return ThreadpoolController()


@contextmanager
def torch_on_one_thread() -> Iterator[None]:
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)


@contextmanager
def in_background(work: Callable[[], None]) -> Iterator[None]:
    """Run the block on one core, and `work` on the others. Then wait for `work`, or cancel it if the block failed."""
    pools()
    worker = Worker(max(n_threads() - 1, 1))

    def as_worker() -> None:
        WORKER.set(worker)
        work()

    with torch_on_one_thread(), ThreadPoolExecutor(1) as executor:
        running = executor.submit(copy_context().run, as_worker)
        try:
            yield
            worker.threads += 1
            running.result()
        finally:
            worker.cancelled.set()

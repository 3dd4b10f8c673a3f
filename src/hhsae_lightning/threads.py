"""One number of threads for every library, so that parallel jobs do not fight over cores."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


class Lane(threading.Thread):
    """Work beside the main thread's, with its own share of the cores."""

    def __init__(self, work: Callable[[], None], threads: int) -> None:
        super().__init__()
        self.work, self.threads = work, threads
        self.ended = threading.Event()  # after a Ctrl-C in `join`, Python takes a running thread for ended

    def run(self) -> None:
        try:
            self.work()
        finally:
            self.ended.set()

    def stop(self) -> None:
        """Interrupt it at its next line of Python, as Ctrl-C does the main thread."""
        while not self.ended.is_set() and self.is_alive():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(SystemExit))
            self.ended.wait(1)
        self.join()


def n_threads() -> int:
    """torch's count, which follows OMP_NUM_THREADS. Left to itself, LightGBM stalls when cores are shared."""
    here = threading.current_thread()
    return here.threads if isinstance(here, Lane) else torch.get_num_threads()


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
def beside(work: Callable[[], None]) -> Iterator[None]:
    """Run the block on one core, and `work` on the others. Then wait for `work`, or stop it if the block failed."""
    pools()
    lane = Lane(work, max(n_threads() - 1, 1))
    with torch_on_one_thread():
        lane.start()
        try:
            yield
            lane.threads += 1
            lane.ended.wait()
        finally:
            lane.stop()

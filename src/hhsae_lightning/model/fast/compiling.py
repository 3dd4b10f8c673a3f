"""Compile the kernels: here, or in a second process while this one imports torch and reads the table.

This file and the kernels import no torch, so that the second process can start at once.
"""

import gc
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import typeof

from hhsae_lightning.model.fast.kernels import Weights, Work, forward_backward
from hhsae_lightning.model.fast.vectors import adam

compilers: list[subprocess.Popen] = []


def is_cached(kernel: Any) -> bool:
    """In memory, or on disk and newer than its source. numba has no way to ask without compiling."""
    folder, source = kernel.stats.cache_path, Path(kernel.py_func.__code__.co_filename)
    python = f"py{sys.version_info.major}{sys.version_info.minor}"
    indexes = Path(folder).glob(f"*.{kernel.py_func.__qualname__}-*.{python}.nbi") if folder else ()
    return bool(kernel.signatures) or any(index.stat().st_mtime >= source.stat().st_mtime for index in indexes)


@cache
def is_compiled(threads: int = 1) -> bool:
    """Remembered, so that another process cannot change the step between two trainings of this one."""
    return is_cached(forward_backward.on(threads)) and is_cached(adam.on(threads))


def compile_kernels(threads: int = 1) -> None:
    """Compile them for the types that `fused.py` passes, or load them from disk."""
    for compiler in compilers if threads == 1 else ():
        compiler.wait()
    matrix, vector, labels = np.empty((2, 2), np.float32), np.empty(2, np.float32), np.empty(2, np.int64)
    weights = Weights(matrix, matrix, vector, vector, vector)
    tier = (weights, weights, Work(np.empty((2, 2), np.int64), *[matrix] * 6))
    for kernel, arguments in (
        (forward_backward, (*tier, *tier, *[matrix] * 3, labels, *[matrix] * 3, threads)),
        (adam, (*[matrix] * 4, True, True, vector, threads)),
    ):
        kernel.on(threads).compile(tuple(map(typeof, arguments)))
    is_compiled.cache_clear()


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Start on the kernels for one thread, if they are not on disk yet and can be kept there."""
    if is_compiled(1) or not adam.alone.stats.cache_path:
        yield
        return
    quiet = subprocess.DEVNULL  # if it fails, `compile_kernels` meets the same fault and shows it
    with subprocess.Popen(
        [sys.executable, "-m", __name__], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
    ) as compiler:
        compilers.append(compiler)
        try:
            yield
        finally:
            compilers.remove(compiler)
            compiler.kill()


def end_with_parent() -> None:
    """The pipe closes however the parent ends."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    gc.disable()
    threading.Thread(target=end_with_parent, daemon=True).start()
    compile_kernels()
    os._exit(0)  # the parent is waiting, and tidying up takes half a second

"""Progress bars for work that may be long. One appears only after a few seconds, so a quick run prints none."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

DELAY = 3.0  # seconds
SHOWN = ContextVar("progress_is_shown", default=False)


def refresh_seconds() -> float:
    """A log file keeps every refresh."""
    return 0.1 if sys.stderr.isatty() else 4.0


def progress(title: str, steps: Iterable | None = None, total: int | None = None) -> tqdm:
    return tqdm(steps, title, total, leave=False, mininterval=refresh_seconds(), disable=not SHOWN.get(), delay=DELAY)


@contextmanager
def showing_progress(shown: bool) -> Iterator[None]:
    token = SHOWN.set(shown)
    try:
        yield
    finally:
        SHOWN.reset(token)

"""What a fit tells its caller while it runs."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.results import Results


class Watcher:
    """Is told how a fit goes, and times its stages. The command line's prints, and saves."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def starting(self, stage: str) -> None:
        """A stage is about to run."""

    def grown(self, model: Model) -> None:
        """The model has gained a part, which a later failure should not lose."""

    def discovered(self, results: Results) -> None:
        """The kinds are known."""

    def measured(self, results: Results) -> None:
        """Everything is known but the maps, which can take long."""

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start

    def stage(self, name: str) -> AbstractContextManager[None]:
        self.starting(name)
        return self.timing(name)

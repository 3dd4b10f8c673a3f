"""The boosters of the risk and discovery stages need no network, so they are fitted while a small one trains."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hhsae_lightning.analysis.risk import teacher_of
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.discovery.finding import honest_ahead
from hhsae_lightning.model.training import quiet_lightning
from hhsae_lightning.pipeline.recipe import Recipe
from hhsae_lightning.pipeline.training import is_light
from hhsae_lightning.risk.teacher import Teacher
from hhsae_lightning.threads import beside, n_threads


@dataclass
class Groundwork:
    """Whatever is None, its stage works out by itself, with the same result."""

    teacher: Teacher | None = None
    honest: np.ndarray | None = None

    def lay(self, data: Dataset, recipe: Recipe) -> None:
        with suppress(Exception):  # the stage meets the same fault, once the network is saved
            if recipe.wants("risk"):
                self.teacher = teacher_of(data, recipe.risk, recipe.seed)
            if recipe.wants("discovery"):
                self.honest = honest_ahead(data, recipe.discovery, recipe.seed)


@contextmanager
def laying_groundwork(data: Dataset, recipe: Recipe) -> Iterator[Groundwork]:
    """Train inside this block. When it ends, the groundwork is complete, or empty if no core was spare."""
    groundwork, wanted = Groundwork(), recipe.wants("risk") or recipe.wants("discovery")
    if not wanted or n_threads() == 1 or not is_light(data, recipe.model, recipe.trainer):
        yield groundwork
        return
    import_module("lightgbm")  # here, so that two threads do not import at once
    # Either thread may put back the other's older warning filters. So those that they need are set around both.
    with (
        quiet_lightning(),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        beside(lambda: groundwork.lay(data, recipe)),
    ):
        yield groundwork

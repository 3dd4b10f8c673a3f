"""The boosters of the risk and discovery stages need no network, so they are fitted while a small one trains."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.discovery.by_cases import boosted_logits
from hhsae_lightning.model.training import quiet_lightning
from hhsae_lightning.pipeline.recipe import Recipe
from hhsae_lightning.pipeline.training import is_light
from hhsae_lightning.progress import showing_progress
from hhsae_lightning.risk.stage import teacher_of
from hhsae_lightning.risk.teacher import Teacher
from hhsae_lightning.threads import in_background, n_threads


@dataclass
class Boosters:
    """Whatever is None, its stage works out by itself, with the same result."""

    teacher: Teacher | None = None
    out_of_fold: np.ndarray | None = None  # the logits of the rows that kinds are found in

    def fit(self, data: Dataset, recipe: Recipe) -> None:
        with suppress(Exception):  # the stage meets the same fault, once the network is saved
            if recipe.tunes_on_label:
                self.teacher = teacher_of(data, recipe.risk, recipe.seed)
            if recipe.wants("discovery") and recipe.is_one_network:
                self.out_of_fold = boosted_logits(data, recipe.discovery, recipe.seed)


@contextmanager
def fitting_boosters(data: Dataset, recipe: Recipe) -> Iterator[Boosters]:
    """Train inside this block. When it ends the boosters are fitted, or all None if no core was spare."""
    boosters, wanted = Boosters(), recipe.wants("risk") or recipe.wants("discovery")
    if not wanted or n_threads() == 1 or not is_light(data, recipe.model, recipe.trainer):
        yield boosters
        return
    import_module("lightgbm")  # here, so that two threads do not import at once
    # Either thread may put back the other's older warning filters. So those that they need are set around both.
    with (
        quiet_lightning(),
        showing_progress(recipe.trainer.progress_bar),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        in_background(lambda: boosters.fit(data, recipe)),
    ):
        yield boosters

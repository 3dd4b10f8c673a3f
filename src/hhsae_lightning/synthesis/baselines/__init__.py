"""SMOTE, CTGAN, TVAE and TabDiff as generators. All see numbers with their gaps filled, and coded categories."""

import time
import warnings
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from joblib import parallel_config

from hhsae_lightning.data.columns import CategoryColumn, NumberColumn
from hhsae_lightning.errors import UserError
from hhsae_lightning.synthesis.baselines import tabdiff
from hhsae_lightning.synthesis.generators import Generator

MOST_ROUNDS = 60  # of sampling and keeping the positives


class Baseline(Generator):
    """Flattens cells to a frame: `n3` is column 3's number, `c3` its category, and `g3` its gap flag."""

    @cached_property
    def frame(self) -> pd.DataFrame:
        parts = {}
        for place, column in enumerate(self.train.preprocessor.columns):
            cells = self.train.cells[:, place]
            if isinstance(column, CategoryColumn):
                parts[f"c{place}"] = column.slots(cells)
            elif column.varies:
                gap = np.isnan(cells)
                if len(column.grid) == 2:
                    parts[f"c{place}"] = (cells == column.high).astype(int)
                else:
                    parts[f"n{place}"] = np.where(gap, np.nanmean(cells), cells)
            if isinstance(column, NumberColumn):
                parts[f"g{place}"] = np.isnan(cells).astype(int)
        frame = pd.DataFrame(parts)
        return frame.loc[:, frame.nunique() > 1]

    @property
    def discrete(self) -> list[str]:
        return [name for name in self.frame if name[0] != "n"]

    def to_cells(self, frame: pd.DataFrame) -> np.ndarray:
        random = np.random.default_rng(self.seed)
        cells = np.tile(self.train.preprocessor.usual, (len(frame), 1))
        for name, values in frame.items():  # a gap flag comes after its column's value
            place = int(name[1:])
            column = self.train.preprocessor.columns[place]
            if isinstance(column, CategoryColumn):
                cells[:, place] = column.from_slots(values.to_numpy(int), random)
            elif name[0] == "g":
                cells[:, place] = np.where(values == 1, np.nan, np.nan_to_num(cells[:, place], nan=column.low))
            else:
                numbers = values.to_numpy(float)
                cells[:, place] = column.legal(numbers) if name[0] == "n" else np.take(column.grid, numbers.astype(int))
        return cells

    def budgeted_rows(self) -> np.ndarray:
        """All the positives and, within a budget, a capped number of negatives."""
        y = self.train.y
        most = None if self.settings.budget_seconds is None else self.settings.negatives
        negatives = np.random.default_rng(self.seed).permutation(np.flatnonzero(y == 0))
        return np.sort(np.r_[np.flatnonzero(y), negatives[:most]])


class Smote(Baseline):
    def sample(self, rows: int) -> np.ndarray:
        from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC

        frame, y = self.frame, self.train.y
        scale = frame.std().where(~frame.columns.isin(self.discrete), 1.0)
        options = {"sampling_strategy": {1: int(y.sum()) + rows}, "k_neighbors": min(5, int(y.sum()) - 1)}
        if 0 < len(self.discrete) < frame.shape[1]:
            sampler = SMOTENC(self.discrete, random_state=self.seed, **options)
        else:
            sampler = (SMOTEN if self.discrete else SMOTE)(random_state=self.seed, **options)
        return self.to_cells(sampler.fit_resample(frame / scale, y)[0][len(y) :] * scale)


class OutOfTime(Exception):
    pass


class Ctgan(Baseline):
    model_name = "CTGAN"

    @classmethod
    def check(cls) -> None:
        if find_spec("ctgan") is None:
            raise UserError(
                f"{cls.model_name} needs the optional ctgan package (Business Source License). In the project's "
                "folder run: pip install '.[ctgan]'. Or leave ctgan and tvae out of synthesis.generators."
            )

    def fit(self) -> None:
        import ctgan

        budget = self.settings.budget_seconds
        deadline = time.monotonic() + (np.inf if budget is None else budget)

        class Timed(getattr(ctgan, self.model_name)):  # type: ignore[misc]
            # The package has no callback. It does store its losses after every epoch.
            def __setattr__(self, name: str, value: Any) -> None:
                super().__setattr__(name, value)
                if name == "loss_values" and value is not None and len(value) and time.monotonic() > deadline:
                    raise OutOfTime

        self.model = Timed(enable_gpu=self.accelerator != "cpu", **({} if budget is None else {"epochs": 10**6}))
        self.model.set_random_state(int(self.seed))
        # The label goes first, since CTGAN applies a condition to the first discrete column.
        rows = pd.concat([pd.Series(self.train.y, name="label"), self.frame], axis=1).iloc[self.budgeted_rows()]
        with suppress(OutOfTime), warnings.catch_warnings(action="ignore"), parallel_config("sequential"):
            self.model.fit(rows.reset_index(drop=True), ["label", *self.discrete])

    def draw(self, rows: int) -> pd.DataFrame:
        return self.model.sample(rows, "label", 1)

    def sample(self, rows: int) -> np.ndarray:
        """The condition promises nothing, so keep the rows that came out positive."""
        kept: list[pd.DataFrame] = []
        while sum(map(len, kept)) < rows and len(kept) < MOST_ROUNDS:
            with warnings.catch_warnings(action="ignore"):
                batch = self.draw(min(max(rows, 500), 10_000))
            kept.append(batch[batch["label"] == 1].drop(columns="label"))
        return self.to_cells(pd.concat(kept)[:rows])


class Tvae(Ctgan):
    model_name = "TVAE"

    def draw(self, rows: int) -> pd.DataFrame:
        return self.model.sample(rows)


class TabDiff(Baseline):
    def fit(self) -> None:
        rows, budget = self.budgeted_rows(), self.settings.budget_seconds
        frame = self.frame.iloc[rows]
        self.numeric = [name for name in frame if name not in self.discrete]
        self.levels = {name: np.unique(frame[name]) for name in self.discrete}
        codes = [self.train.y[rows], *(np.searchsorted(self.levels[name], frame[name]) for name in self.discrete)]
        preset = tabdiff.PUBLISHED if budget is None else tabdiff.SMALL
        numbers = frame[self.numeric].to_numpy(float)
        self.model = tabdiff.fit(numbers, np.stack(codes, 1), preset, self.seed, budget, self.accelerator)

    def sample(self, rows: int) -> np.ndarray:
        numbers, codes = self.model.sample(rows, label=1, seed=self.seed)
        columns = dict(zip(self.numeric, numbers.T, strict=True))
        columns |= {name: self.levels[name][code] for name, code in zip(self.discrete, codes.T[1:], strict=True)}
        return self.to_cells(pd.DataFrame(columns)[self.frame.columns])

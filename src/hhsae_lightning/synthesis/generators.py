"""The interface that Table 3 compares, with our recipes and the simple controls."""

from dataclasses import dataclass, field, replace

import numpy as np

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.synthesis.carriers import Carriers
from hhsae_lightning.synthesis.settings import Knobs, SynthesisSettings
from hhsae_lightning.synthesis.steering import Steering


@dataclass
class Generator:
    """Sees training rows only. Subclass it, and name the class in `synthesis.classes`."""

    train: Part
    steering: Steering
    settings: SynthesisSettings
    seed: int
    # "cpu" or "cuda", for one that trains a network. Not an argument, so that a subclass can add its own.
    accelerator: str = field(default="cpu", init=False)

    @classmethod
    def check(cls) -> None:
        """Raise a UserError, before any training, if this generator cannot run."""

    def fit(self) -> None:
        """Learn from `self.train`."""

    def sample(self, rows: int) -> np.ndarray:
        """Up to `rows` positives, as cells (rows, n_columns)."""
        raise NotImplementedError


class Steered(Generator):
    recipe = "steered"

    def fit(self) -> None:
        real = Carriers(self.train.preprocessor, self.train.cells, self.train.y, self.train.weights)
        self.steering = replace(self.steering, real=real, settings=replace(self.settings, recipe=self.recipe))

    def sample(self, rows: int) -> np.ndarray:
        return np.concatenate([cases.cells for cases in self.steering.sample(rows, Knobs(), self.seed)])


class Literal(Steered):
    recipe = "paper"


class Screened(Steered):
    """Our recipe with no module's push, to show what steering adds."""

    def fit(self) -> None:
        super().fit()
        self.steering = replace(self.steering, modules=Kinds())


class Duplicates(Generator):
    def sample(self, rows: int) -> np.ndarray:
        return np.random.default_rng(self.seed).choice(self.train.cells[self.train.y == 1], rows)


class ClassWeights(Generator):
    """Adds no row. The benchmark weights the positives instead: at the full dose, to balance the classes."""

    def sample(self, rows: int) -> np.ndarray:
        return self.train.cells[:0]

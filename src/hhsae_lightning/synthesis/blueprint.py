"""All that a saved model keeps in order to sample. It holds no training row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.synthesis.density import FITTED_ROWS, Density
from hhsae_lightning.synthesis.settings import SynthesisSettings


@dataclass(frozen=True)
class Blueprint:
    density: Density

    @classmethod
    def fit(cls, fitted: Fitted, data: Dataset, kinds: Kinds, settings: SynthesisSettings, seed: int) -> "Blueprint":
        cells = data.train.sample(FITTED_ROWS, seed).cells
        return cls(Density.fit(fitted.preprocessor, cells, np.random.default_rng(seed)))

    @classmethod
    def from_stored(cls, record: dict[str, Any]) -> "Blueprint":
        """A record of format 1 has only `density`."""
        return cls(Density(**record["density"]))

"""`data=planted`: SIMULATED rows with a known context, atoms, motifs and subtypes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hhsae_lightning.data.module import DataModule
from hhsae_lightning.data.settings import DataSettings
from hhsae_lightning.data.table import Table
from hhsae_lightning.errors import UserError, check_range
from hhsae_lightning.reading.labels import Label


@dataclass(frozen=True)
class PlantedSettings(DataSettings):
    rows: int = 40_000
    features: int = 64
    rank: int = 8
    background: float = 3.0  # standard deviation along the background's strongest direction
    atoms: int = 96
    atoms_per_row: float = 3.0  # on average, besides a positive's motif
    subtypes: int = 6
    motif_size: int = 4
    shared: float = 1.0  # how often a subtype's atom fires by chance, relative to the other atoms
    positives: float = 0.02
    noise: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "data.", "rows features rank atoms subtypes motif_size", 1)
        check_range(self, "data.", "background atoms_per_row shared noise", 0)
        check_range(self, "data.", "positives", 0, 1, above=True)
        if self.rank >= self.features or self.subtypes * self.motif_size >= self.atoms:
            raise UserError("data.rank must be below data.features, and subtypes x motif_size below data.atoms.")


@dataclass(frozen=True)
class Planted:
    frame: pd.DataFrame  # (rows, features)
    subtype: np.ndarray  # (rows,), -1 for a negative
    context: np.ndarray  # (rank, features), orthonormal
    atoms: np.ndarray  # (atoms, features): unit rows, orthogonal to the context
    motifs: np.ndarray  # (subtypes, motif_size): the atoms of each subtype


def simulate(settings: PlantedSettings, seed: int) -> Planted:
    """A row is a low-rank background, a few atoms and noise. A positive also has all the atoms of one motif."""
    random, rows = np.random.default_rng([seed, 1]), settings.rows
    context = np.linalg.qr(random.normal(size=(settings.features, settings.rank)))[0].T
    atoms = random.normal(size=(settings.atoms, settings.features))
    atoms -= atoms @ context.T @ context
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    motifs = np.arange(settings.subtypes * settings.motif_size).reshape(settings.subtypes, -1)

    chance = np.where(np.arange(settings.atoms) < motifs.size, settings.shared, 1.0)
    active = random.random((rows, settings.atoms), np.float32) < chance / chance.sum() * settings.atoms_per_row
    subtype = np.where(random.random(rows) < settings.positives, random.integers(settings.subtypes, size=rows), -1)
    positives = np.flatnonzero(subtype >= 0)
    active[positives[:, None], motifs[subtype[positives]]] = True

    x = (active * (1 + random.random(active.shape, np.float32))) @ atoms
    x += (
        random.normal(size=(rows, settings.rank)) * np.linspace(1, 0.5, settings.rank) * settings.background
    ) @ context
    x += settings.noise * random.normal(size=x.shape)
    return Planted(pd.DataFrame(x).add_prefix("x"), subtype, context, atoms, motifs)


class PlantedDataModule(DataModule):
    """SIMULATED rows with a known context, atoms and kinds. The keywords are those of `data=planted`."""

    Settings = PlantedSettings
    settings: PlantedSettings

    def read(self) -> Table:
        planted = simulate(self.settings, self.seed)
        y = (planted.subtype >= 0).astype(np.int64)
        hidden = pd.DataFrame({"subtype": planted.subtype})
        return Table(self.settings.name or "planted", planted.frame, y, Label("label", 1), hidden, simulated=True)

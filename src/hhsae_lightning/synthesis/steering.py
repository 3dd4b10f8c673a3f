"""Make rare cases: a carrier, a module's push, and a snap to legal values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from hhsae_lightning.discovery.kinds import NONE, Kinds
from hhsae_lightning.discovery.membership import tally
from hhsae_lightning.errors import UserError
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.risk.score import RiskScore
from hhsae_lightning.synthesis.carriers import RealRows
from hhsae_lightning.synthesis.density import Density
from hhsae_lightning.synthesis.settings import Knobs, SynthesisSettings
from hhsae_lightning.synthesis.shifting import shift

BATCH_FLOATS = 2_000_000
PAPER_INTENSITY = (1.2, 3.5)
BARREN_BATCHES = 20
FEWEST_PARENTS = 8


class Cases(NamedTuple):
    cells: np.ndarray  # (rows, n_columns)
    module: np.ndarray  # (rows,), NONE for a case that no module pushed


@dataclass(frozen=True)
class Steering:
    fitted: Fitted
    modules: Kinds
    density: Density
    risk: RiskScore | None
    settings: SynthesisSettings
    real: RealRows | None = None  # carriers; without them they are drawn from `density`

    @cached_property
    def pushes(self) -> np.ndarray:
        """(n_modules + 1, n_features). The last row, which NONE picks, is zero."""
        zero = [0.0] * self.fitted.network.shape.n_features
        return np.array([*(module.push for module in self.modules), zero])

    @cached_property
    def weighted(self) -> tuple[np.ndarray, np.ndarray]:
        """Each real row's module, and its chance of being a parent."""
        assert self.real is not None
        x, y = self.real.x, self.real.y
        logit = np.zeros(len(x)) if self.risk is None else self.risk.logit(x)
        # Capped, or a few rows would be the parents of nearly all.
        chances = special.softmax(self.settings.power * logit.clip(max=np.quantile(logit, 0.995)))
        if y is not None:
            chances = (1 - self.settings.case_share) * chances + self.settings.case_share * y / y.sum()
        return self.modules.assign(self.fitted, self.real.cells, x), chances

    @cached_property
    def families(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each module, then for NONE: the real rows that can be parents, and the chance of each."""
        (member, chances), families = self.weighted, []
        for number in (*range(len(self.modules)), NONE):
            rows = np.flatnonzero(member == number)
            # Short of its own rows, a module is pushed from rows of no module, or else from any.
            for others in (np.flatnonzero(member == NONE), np.arange(len(member))):
                rows = rows if len(rows) >= FEWEST_PARENTS else others
            families.append((rows, chances[rows] / chances[rows].sum()))
        return families

    @cached_property
    def covered(self) -> np.ndarray:
        """How far along its push each module's carriers start, from 0 to 1 -> (n_modules + 1,)."""
        if self.real is None:
            return np.zeros(len(self.pushes))
        starts = np.stack([chances @ self.real.x[rows] for rows, chances in self.families])
        pushes = self.fitted.residual(self.pushes)
        return ((pushes * self.fitted.residual(starts)).sum(1) / np.square(pushes).sum(1).clip(1e-9)).clip(0, 1)

    def choose_parents(self, member: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Two real rows for each candidate of the modules `member` (rows,) -> (2, rows)."""
        parents = np.empty((2, len(member)), int)
        for number in np.unique(member):
            rows, chances = self.families[number]
            parents[:, member == number] = random.choice(rows, (2, (member == number).sum()), p=chances)
        return parents

    def choose_modules(self, rows: int, knobs: Knobs, random: np.random.Generator, everyone: bool) -> np.ndarray:
        """In the shares of the training cases, or of the likely parents. Some get none, unless `everyone` is set."""
        if knobs.module is not None:
            return np.full(rows, knobs.module)
        shares = np.array([module.share for module in self.modules])
        if self.real is not None and not everyone:
            shares = tally(self.weighted[0], len(self.modules), self.weighted[1])
        rest = 0.0 if everyone and len(shares) else max(1 - shares.sum(), 0)
        return random.choice([*range(len(shares)), NONE], rows, p=np.r_[shares, rest] / (shares.sum() + rest))

    def literal(self, rows: int, knobs: Knobs, random: np.random.Generator) -> Cases:
        """Eq. 3 to 5 as written. The features are centred, so the population's mean is zero."""
        fitted, member = self.fitted, self.choose_modules(rows, knobs, random, everyone=True)
        noise = random.standard_normal((rows, len(self.density.spread)), np.float32)
        alpha = random.uniform(*PAPER_INTENSITY, rows) if knobs.intensity is None else np.full(rows, knobs.intensity)
        motifs = np.zeros((len(self.modules) + 1, fitted.network.shape.n_motifs))
        for number, module in enumerate(self.modules):
            motifs[number, module.motifs] = module.beta
        innovation = (motifs @ fitted.motif_atoms @ fitted.atom_directions)[member] * alpha[:, None]
        return Cases(
            fitted.preprocessor.snap(fitted.background(noise * self.density.spread) + innovation, random), member
        )

    def steered(self, rows: int, knobs: Knobs, random: np.random.Generator) -> Cases:
        """Up to `rows` cases. Each is the pick, by risk, of a few candidates for the same module."""
        preprocessor, tries = self.fitted.preprocessor, self.settings.candidates if self.risk else 1
        member = self.choose_modules(rows, knobs, random, everyone=self.risk is None)
        candidates, parents = member.repeat(tries), None
        if self.real is None:
            cells = self.density.sample(preprocessor, len(candidates), random)
        else:
            parents = self.choose_parents(candidates, random)
            cells = self.real.mix(parents, self.density.blocks, random)
        intensity = 1.0 if knobs.intensity is None else knobs.intensity
        cells = shift(preprocessor, cells, np.diag(intensity - self.covered)[candidates], self.pushes, random)

        x, merit = preprocessor.expand(cells), random.gumbel(size=len(cells))
        if self.risk is not None:
            merit += self.settings.power * self.risk.logit(x)
        if self.real is not None and parents is not None:
            merit[self.real.too_close(cells, x, parents)] = -np.inf
        best = merit.reshape(rows, tries).argmax(1) + tries * np.arange(rows)
        best = best[np.isfinite(merit[best])]
        return Cases(cells[best], candidates[best])

    def turn(self, cells: np.ndarray, atoms: dict[int, float], random: np.random.Generator) -> np.ndarray:
        """Add activation to single atoms, and leave the rest of each row as it is."""
        direction = np.array(list(atoms.values())) @ self.fitted.atom_directions[list(atoms)]
        return shift(self.fitted.preprocessor, cells, np.ones((len(cells), 1)), direction[None], random)

    def check(self, knobs: Knobs) -> None:
        knobs.check(len(self.modules), self.fitted.network.shape.n_atoms)

    def sample(self, rows: int, knobs: Knobs, seed: int | None) -> Iterator[Cases]:
        """Exactly `rows` cases, in batches. The same seed gives the same rows before the atoms are turned."""
        self.check(knobs)
        literal = self.settings.recipe == "paper"
        if not self.modules and self.risk is None:
            raise UserError("This model has no module and no risk score, so it cannot tell what a case looks like.")
        making, turning = np.random.default_rng(seed).spawn(2)
        size = max(BATCH_FLOATS // self.pushes.shape[1] // self.settings.candidates, 100)
        barren = 0
        while rows > 0:
            cells, member = (self.literal if literal else self.steered)(min(max(rows, 100), size), knobs, making)
            barren = 0 if len(cells) else barren + 1
            if barren == BARREN_BATCHES:
                raise UserError(
                    "Every candidate copies a real row: the carriers are too few, or their columns allow too few "
                    "different rows. Give more carriers, or none."
                )
            yield Cases(self.turn(cells[:rows], knobs.atoms, turning), member[:rows])
            rows -= len(cells)

    def what_if(self, cells: np.ndarray, knobs: Knobs, random: np.random.Generator) -> np.ndarray:
        """The given rows, pushed by the knobs and nothing else."""
        self.check(knobs)
        if knobs.module is not None:
            amounts = np.full((len(cells), 1), 1.0 if knobs.intensity is None else knobs.intensity)
            cells = shift(self.fitted.preprocessor, cells, amounts, self.pushes[[knobs.module]], random)
        return self.turn(cells, knobs.atoms, random)

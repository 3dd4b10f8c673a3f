"""What is learned about a column of levels, and how it turns into features and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from hhsae_lightning.data.cells import NO_VALUE, TRUTHS, as_levels, code_key, level_key
from hhsae_lightning.data.features import FLAG, REACH, Feature, gap_feature
from hhsae_lightning.data.settings import ReadSettings

OWN_LEVELS = 40  # levels with a feature of their own
KNOWN_LEVELS = 1000


def merge_truths(found: dict[str, list[Any]]) -> None:
    """In a column that only says yes or no, count each answer under its commonest word. `found` is in that order."""
    keys = found.keys()
    # A letter without its partner may stand for something else: Y, N and T for "temporary".
    if keys <= TRUTHS.keys() and ("t" in keys) == ("f" in keys) and ("y" in keys) == ("n" in keys):
        first: dict[int, str] = {}
        for key in list(keys):
            if (kept := first.setdefault(TRUTHS[key], key)) != key:
                found[kept][1] += found.pop(key)[1]


@dataclass(frozen=True)
class CategoryColumn:
    """Slots are the `own` commonest levels, then one for all others, then one for gaps."""

    name: str
    title: str
    kind: Literal["category"]
    levels: tuple[Any, ...]  # commonest first; a level seen once is not kept, since it points at one row
    counts: tuple[int, ...]
    own: int
    shares: tuple[float, ...]  # of the training rows, per slot
    one_hot: bool
    distinct: int

    @classmethod
    def fit(cls, column: pd.Series, title: str, one_hot: bool) -> "CategoryColumn":
        found: dict[str, list[Any]] = {}
        counted = zip(column.cat.categories.tolist(), np.bincount(column.cat.codes + 1)[1:].tolist(), strict=False)
        for level, count in sorted(counted, key=lambda pair: (-pair[1], str(pair[0]))):
            if count:
                level = int(level) if isinstance(level, float) and level.is_integer() else level
                found.setdefault(level_key(level), [level, 0])[1] += count
        merge_truths(found)
        ranked = [found[key] for key in sorted(found, key=lambda key: (-found[key][1], key))]
        kept = [(level, count) for level, count in ranked[:KNOWN_LEVELS] if count > 1]
        levels, counts = tuple(level for level, _ in kept), tuple(count for _, count in kept)
        fewest = min(len(column) // 500, 30)
        own = min(sum(count >= fewest for count in counts), OWN_LEVELS) if one_hot else len(levels)
        gaps = int(column.isna().sum())
        slots = [*counts[:own], len(column) - sum(counts[:own]) - gaps, gaps]
        shares = tuple(count / len(column) for count in slots)
        return cls(str(column.name), title, "category", levels, counts, own, shares, one_hot, len(found))

    @property
    def gaps(self) -> float:
        return self.shares[-1]

    @property
    def used(self) -> np.ndarray:
        """The slots that have a feature under one-hot coding."""
        return np.flatnonzero([0 < share < 1 for share in self.shares])

    @property
    def features(self) -> list[Feature]:
        title = self.title
        if not self.one_hot:
            return [Feature(title, f"{title} rarer level", f"{title} commoner level", False)] * (len(self.used) > 0)
        words = [*self.levels[: self.own], "(a rare level)"]
        slots = [Feature(f"{title} = {word}", f"{title} = {word}", f"{title} not {word}", True) for word in words]
        return [[*slots, gap_feature(title)][slot] for slot in self.used]

    @property
    def usual(self) -> float:
        return 0.0 if self.own and self.shares[0] >= self.gaps else np.nan

    @cached_property
    def places(self) -> dict[str, int]:
        """The place of each level, by its `level_key`; and, in a yes-or-no column, of every word for yes and no."""
        places = {level_key(level): place for place, level in enumerate(self.levels)}
        truths = {TRUTHS[key]: place for key, place in reversed(places.items()) if key in TRUTHS}
        others = len(places.keys() - TRUTHS.keys())  # one, such as "unknown", may stand beside yes and no
        if others == 0 or (others == 1 and len(truths) == 2):
            return {word: truths[truth] for word, truth in TRUTHS.items() if truth in truths} | places
        return places

    @cached_property
    def code_places(self) -> dict[str, int]:
        return {code_key(level): place for place, level in reversed(list(enumerate(self.levels)))}

    def place_of(self, word: object) -> float:
        """The cell of a word that is no gap. An unknown level is `len(levels)`."""
        key = level_key(word)
        if key in self.places:
            return self.places[key]
        if key in NO_VALUE and self.gaps and self.distinct == len(self.levels):
            return np.nan
        return self.code_places.get(code_key(key), len(self.levels))

    def read(self, column: pd.Series, settings: ReadSettings) -> np.ndarray:
        codes, words = as_levels(column)
        # pandas reads the level "None" as a gap.
        gap = self.places["none"] if "None" in self.levels and not self.gaps else np.nan
        return np.array([*map(self.place_of, words), gap])[codes]

    @property
    def known_share(self) -> float:
        """The share of the filled training cells whose level is in `levels`."""
        return sum(self.counts) / max(sum(self.counts) + self.distinct - len(self.levels), 1)

    def slots(self, cells: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(cells), self.own + 1, np.minimum(cells, self.own)).astype(np.intp)

    def code_scale(self) -> tuple[float, float]:
        slots = np.arange(len(self.shares))
        mean = float(slots @ self.shares)
        return mean, max(float((slots - mean) ** 2 @ self.shares) ** 0.5, len(slots) / REACH)

    def expand(self, cells: np.ndarray, out: np.ndarray) -> None:
        if self.one_hot:
            used = self.used
            np.multiply(self.slots(cells) == used[:, None], out.dtype.type(FLAG), out=out)
            out -= (np.take(self.shares, used)[:, None] * FLAG).astype(out.dtype)
        elif len(out):
            mean, scale = self.code_scale()
            out[0] = (self.slots(cells) - mean) / scale

    def from_slots(self, slots: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Cells for slots. Known levels stand in for those seen once while that hardly changes their shares.

        Otherwise such a cell is `len(levels)`: a level that is new.
        """
        cells, pooled = np.where(slots > self.own, np.nan, slots), slots == self.own
        if not pooled.any():
            return cells
        once, counts = self.distinct - len(self.levels), np.array([*self.counts, 0], float)
        rare = counts * (np.arange(len(counts)) >= self.own)
        if once > max(rare.sum(), 0.05 * counts.sum()) or not self.levels:
            rare[-1] = max(once, 1)
        chances = rare if rare.sum() >= max(once, 1) else counts
        cells[pooled] = random.choice(len(chances), pooled.sum(), p=chances / chances.sum())
        return cells

    def snap(self, features: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if not len(features):
            slots = np.full(features.shape[1], np.argmax(self.shares))
        elif self.one_hot:
            slots = self.used[(features / FLAG + np.take(self.shares, self.used)[:, None]).argmax(0)]
        else:
            mean, scale = self.code_scale()
            slots = self.used[np.searchsorted((self.used[1:] + self.used[:-1]) / 2, features[0] * scale + mean)]
        return self.from_slots(slots, random)

    @cached_property
    def typed_levels(self) -> Any:
        return pd.array(list(self.levels)) if self.levels else pd.array([], dtype="string")

    def write(self, cells: np.ndarray) -> Any:
        places = np.where(cells < len(self.levels), cells, -1).astype(np.intp)
        return self.typed_levels.take(places, allow_fill=True)

    def show(self, cells: np.ndarray) -> np.ndarray:
        words = np.array([*map(str, self.levels), "(a rare level)", "missing"], dtype=object)
        return words[np.nan_to_num(cells, nan=-1).astype(np.intp)]

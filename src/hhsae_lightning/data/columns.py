"""What is learned about one column, and how it turns into model features and back.

A *cell* is a column's value as a float: the number itself, days since 1970, or a level's place in
`levels`. NaN is a gap. A *feature* is one centred input of the network.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from hhsae_lightning.data import cells as parse
from hhsae_lightning.data.settings import ReadSettings

FLAG = 2**0.5  # the height of an indicator, so that an even two-level category has variance 1
REACH = 10.0  # training rows stay within this many units of zero, and new rows are clipped just past it
SCORES = np.linspace(-3.5, 3.5, 57)  # the normal scores at which quantiles are kept
GRID_VALUES = 24
OWN_LEVELS = 40  # levels with a feature of their own
KNOWN_LEVELS = 1000


class Feature(NamedTuple):
    name: str
    high: str  # how to say that it is above its usual value
    low: str
    is_share: bool  # an indicator, whose mean is a share of rows


def gap_feature(title: str) -> Feature:
    return Feature(f"{title} missing", f"{title} missing", f"{title} recorded", True)


@dataclass(frozen=True)
class NumberColumn:
    name: str
    title: str
    kind: Literal["number", "date"]
    gaps: float  # share of the training rows
    flagged: bool = False  # has a "was missing" feature
    varies: bool = False  # has a value feature
    low: float = 0.0
    high: float = 0.0
    typical: float | None = None  # the median
    decimals: int | None = None
    grid: tuple[float, ...] = ()  # every value, where there are few
    quantiles: tuple[float, ...] = ()  # at SCORES
    curve: Literal["none", "log1p", "asinh"] = "none"
    spread: float = 1.0
    clipped: bool = False
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, column: pd.Series, title: str, flags: bool, logged: bool, clipped: bool) -> "NumberColumn":
        start = cls(str(column.name), title, "number" if parse.is_number(column) else "date", gaps=1.0)
        cells = start.read(column, ReadSettings())
        seen = np.sort(cells[~np.isnan(cells)])
        if not len(seen):
            return start
        if clipped:
            seen = seen.clip(*np.quantile(seen, [0.001, 0.999], method="nearest"))
        distinct, median = np.unique(seen), float(seen[len(seen) // 2])
        probe = distinct[:: len(distinct) // 2000 + 1]
        exact = (d for d in range(7) if np.allclose(probe.round(d), probe, rtol=1e-7 if d else 0, atol=0))
        fitted = replace(
            start,
            gaps=1 - len(seen) / len(cells),
            flagged=flags and len(seen) < len(cells),
            varies=len(distinct) > 1,
            low=float(seen[0]),
            high=float(seen[-1]),
            typical=median,
            decimals=next(exact, None) if start.kind == "number" or (distinct % 1 == 0).all() else None,
            grid=tuple(distinct.tolist()) if len(distinct) <= min(GRID_VALUES, max(len(seen) // 5, 2)) else (),
            quantiles=tuple(np.quantile(seen, special.ndtr(SCORES)).tolist()),
            clipped=clipped,
        )
        if len(distinct) <= 2:
            filled = np.nan_to_num(cells, nan=median)
            return replace(fitted, mean=float(filled.mean()), scale=float(np.ptp(distinct) / FLAG) or 1.0)
        away = seen - median
        spread = 1.5 * float(np.median(np.abs(away[away != 0])))
        sample = (away[:: len(away) // 50_000 + 1] / spread).clip(-1e9, 1e9)
        if logged and seen[0] >= 0:
            fitted = replace(fitted, curve="log1p")
        elif np.abs(away).max() > 100 * spread or (np.ptp(sample) > 0 and abs(stats.skew(sample)) > 2):
            fitted = replace(fitted, curve="asinh", spread=spread)
        curved = fitted.bend(seen)
        mean = float(fitted.bend(np.nan_to_num(cells, nan=median)).mean())
        return replace(fitted, mean=mean, scale=float(max(curved.std(), np.abs(curved - mean).max() / REACH)))

    @property
    def features(self) -> list[Feature]:
        title = self.title
        value = Feature(title, f"{title} high", f"{title} low", False)
        if self.kind == "date":
            value = Feature(title, f"{title} late", f"{title} early", False)
        elif len(self.grid) == 2:
            high, low = (f"{title} = {parse.spell(cell)}" for cell in (self.high, self.low))
            value = Feature(high, high, low, True)
        return [value] * self.varies + [gap_feature(title)] * self.flagged

    @property
    def usual(self) -> float:
        """The cell of an ordinary row."""
        return np.nan if self.typical is None or self.gaps > 0.5 else self.typical

    def bend(self, cells: np.ndarray) -> np.ndarray:
        cells = cells.clip(self.low, self.high) if self.clipped else cells
        if self.curve == "asinh":
            return np.arcsinh((cells - self.typical) / self.spread)
        return np.log1p(np.maximum(cells, 0)) if self.curve == "log1p" else cells

    def to_units(self, cells: np.ndarray) -> np.ndarray:
        return (self.bend(cells) - self.mean) / self.scale

    def from_units(self, units: np.ndarray) -> np.ndarray:
        curved = units.clip(-2 * REACH, 2 * REACH).astype(np.float64) * self.scale + self.mean
        if self.curve == "asinh":
            return np.sinh(curved) * self.spread + (self.typical or 0.0)
        return np.expm1(curved) if self.curve == "log1p" else curved

    def read(self, column: pd.Series, settings: ReadSettings) -> np.ndarray:
        return (parse.as_days if self.kind == "date" else parse.as_numbers)(column, settings)

    def expand(self, cells: np.ndarray, out: np.ndarray) -> None:
        """Write the features of `cells` (rows,) to `out` (features, rows)."""
        gap = np.isnan(cells)
        if self.varies:
            out[0] = self.to_units(np.where(gap, self.typical or 0.0, cells)).clip(-REACH - 2, REACH + 2)
        if self.flagged:
            out[-1] = (gap - self.gaps) * FLAG

    def legal(self, cells: np.ndarray, dither: np.ndarray | float = 0.5) -> np.ndarray:
        """Into the range, and onto a value that the column can hold. A uniform `dither` rounds without bias."""
        cells = cells.clip(self.low, self.high)
        if self.grid:
            place = np.interp(cells, self.grid, np.arange(len(self.grid))) + dither
            on_grid = np.take(self.grid, np.nan_to_num(place).astype(int), mode="clip")
            return np.where(np.isnan(cells), np.nan, on_grid)
        if self.decimals is None:
            return cells
        unit = 10.0**self.decimals
        return (np.floor((cells * unit).round(6) + dither) / unit).clip(self.low, self.high)

    def snap(self, features: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The nearest legal cells (rows,) to `features` (features, rows)."""
        rows = features.shape[1]
        cells = self.legal(self.from_units(features[0])) if self.varies else np.full(rows, self.low)
        gap = features[-1] / FLAG + self.gaps > 0.5 if self.flagged else random.random(rows) < self.gaps
        return np.where(gap, np.nan, cells)

    def at_scores(self, scores: np.ndarray) -> np.ndarray:
        """Legal cells with the column's own distribution, from standard normal `scores`."""
        place = (scores.clip(SCORES[0], SCORES[-1]) - SCORES[0]) / (SCORES[1] - SCORES[0])
        below, table = place.astype(int), np.array([*self.quantiles, self.quantiles[-1]])
        return self.legal(table[below] + (place - below) * np.diff(table)[below])

    def write(self, cells: np.ndarray) -> Any:
        if self.kind == "date":
            return pd.to_datetime((cells * 86_400).round(), unit="s")
        whole = self.decimals == 0 and max(-self.low, self.high) < 2**53 and not (cells % 1 > 0).any()
        if not whole:
            return cells
        gap = np.isnan(cells)
        return pd.arrays.IntegerArray(np.where(gap, 0, cells).astype(np.int64), gap)

    def show(self, cells: np.ndarray) -> np.ndarray:
        """Cells as short text."""
        distinct, places = np.unique(cells, return_inverse=True)
        if self.kind == "date":
            words = pd.Series(self.write(distinct)).dt.strftime("%Y-%m-%d").fillna("missing").tolist()
        else:
            words = ["missing" if v != v else f"{v:.4g}" if abs(v) < 1e4 else f"{v:.0f}" for v in distinct.tolist()]
        return np.array(words, dtype=object)[places]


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
                found.setdefault(parse.level_key(level), [level, 0])[1] += count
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

    def read(self, column: pd.Series, settings: ReadSettings) -> np.ndarray:
        """An unknown level becomes `len(levels)`."""
        codes, spellings = parse.as_levels(column)
        places: dict[str, float] = {parse.level_key(level): place for place, level in enumerate(self.levels)}
        if parse.is_number(column):  # another reader has already made 7 of "007", and 1.1 of "1.10"
            numbers = pd.to_numeric(pd.Series(list(places), dtype=object), errors="coerce").dropna()
            places = {parse.level_key(number): place for place, number in numbers[::-1].items()} | places
        # And pandas reads the level "None" as a gap.
        gap = places["none"] if "None" in self.levels and not self.gaps else np.nan
        return np.array([*(places.get(parse.level_key(word), len(self.levels)) for word in spellings), gap])[codes]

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

    def write(self, cells: np.ndarray) -> Any:
        places = np.where(cells < len(self.levels), cells, -1).astype(np.intp)
        levels = pd.array(list(self.levels)) if self.levels else pd.array([], dtype="string")
        return levels.take(places, allow_fill=True)

    def show(self, cells: np.ndarray) -> np.ndarray:
        words = np.array([*map(str, self.levels), "(a rare level)", "missing"], dtype=object)
        return words[np.nan_to_num(cells, nan=-1).astype(np.intp)]


Column = NumberColumn | CategoryColumn

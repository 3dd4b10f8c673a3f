"""What is learned about one column, and how it turns into model features and back.

A *cell* is a column's value as a float: a number less the column's `origin`, days since 1970, a duration or a time
of day in days, or a level's place in `levels`. NaN is a gap. A *feature* is one centred input of the network.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy import special

from hhsae_lightning.data.people import FEWEST_PEOPLE, count_people, fewest_people, personal_levels, shared_range
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import GAPS, NO_VALUE, TRUTHS, as_levels, code_key, level_key
from hhsae_lightning.reading.scales import Scale, Spelling, truth_cells
from hhsae_lightning.reading.settings import ReadSettings
from hhsae_lightning.text.terms import caseless_key

FLAG = 2**0.5  # the height of an indicator, so that an even two-level category has variance 1
REACH = 10.0  # training rows stay within this many units of zero, and new rows are clipped just past it
OWN_LEVELS = 40  # levels with a feature of their own
KNOWN_LEVELS = 1000
SCORES = np.linspace(-3.5, 3.5, 57)  # the normal scores at which quantiles are kept
GRID_VALUES = 24
LARGEST_SCALE = 1e151  # squares of numbers on a larger one overflow
FAR_VALUES = 3  # at each end, as in 997, 998 and 999
SMALL_COUNT = 10  # a whole number up to this points at nobody, however rare it is
DIRECTIONS = {
    "number": ("high", "low"),
    "date": ("late", "early"),
    "time": ("late", "early"),
    "duration": ("long", "short"),
}


class Feature(NamedTuple):
    name: str
    high: str  # how to say that it is above its usual value
    low: str
    is_share: bool  # an indicator, whose mean is a share of rows


def gap_feature(title: str) -> Feature:
    return Feature(f"{title} missing", f"{title} missing", f"{title} recorded", True)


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
    levels: tuple[Any, ...]  # commonest first; a level that few people have is not kept, since it points at them
    counts: tuple[int, ...]
    own: int
    shares: tuple[float, ...]  # of the training rows, per slot
    one_hot: bool
    distinct: int
    as_written: tuple[str, ...] = ()  # the words for a gap, such as "na", that are levels here
    other_spellings: tuple[str, ...] = ()  # of the levels, in training. An export cannot work out all of them.
    caseless: bool = False  # letters match as in `caseless_key`; False in older models

    @classmethod
    def fit(cls, column: pd.Series, title: str, one_hot: bool, people: np.ndarray | None = None) -> "CategoryColumn":
        """`people` (rows,) says whose each row is; by default each is another person's."""
        found: dict[str, list[Any]] = {}  # for each key: its commonest spelling, and the codes of all its spellings
        others, codes = [], column.cat.codes.to_numpy().astype(np.int64) + 1
        spelled, rows = column.cat.categories.tolist(), np.bincount(codes, minlength=len(column.cat.categories) + 1)
        for code in sorted(np.flatnonzero(rows[1:]) + 1, key=lambda code: (-rows[code], str(spelled[code - 1]))):
            level = spelled[code - 1]
            level = int(level) if isinstance(level, float) and level.is_integer() else level
            if (key := caseless_key(level)) in found:
                others.append(str(level))
            found.setdefault(key, [level, []])[1] += [code]
        merge_truths(found)
        numbers = np.zeros(len(rows), np.int64)
        for number, (_, own) in enumerate(found.values(), start=1):
            numbers[own] = number
        sizes, holders = (count_people(numbers[codes], own, len(found) + 1)[1:] for own in (None, people))
        is_shared = holders >= max(fewest_people(len(column)), 2)
        is_shared |= (sizes > 1) & (found.keys() <= TRUTHS.keys())  # a rare yes points at nobody
        shared = {key: size for key, size, kept in zip(found, sizes.tolist(), is_shared, strict=True) if kept}
        keys = sorted(shared, key=lambda key: (-shared[key], key))[:KNOWN_LEVELS]
        keys = [*compress(keys, ~personal_levels(column.name, [found[key][0] for key in keys]))]
        levels, counts = tuple(found[key][0] for key in keys), tuple(shared[key] for key in keys)
        fewest = min(len(column) // 500, 30)
        own = min(sum(count >= fewest for count in counts), OWN_LEVELS) if one_hot else len(levels)
        slots = [*counts[:own], len(column) - sum(counts[:own]) - int(rows[0]), int(rows[0])]
        shares = tuple(count / len(column) for count in slots)
        as_written = tuple(word for word in GAPS if word and word in shared)
        fitted = cls(str(column.name), title, "category", levels, counts, own, shares, one_hot, len(found), as_written)
        fitted = replace(fitted, caseless=True)
        return replace(
            fitted, other_spellings=tuple(w for w in others if fitted.key(w) in fitted.places)[:KNOWN_LEVELS]
        )

    def key(self, word: object) -> str:
        return caseless_key(word) if self.caseless else level_key(word)

    @property
    def gap_words(self) -> list[str]:
        """In lower case."""
        return [word for word in GAPS if word not in self.as_written]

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
        """The place of each level, by its `key`; and, in a yes-or-no column, of every word for yes and no."""
        places = {self.key(level): place for place, level in enumerate(self.levels)}
        truths = {TRUTHS[key]: place for key, place in reversed(places.items()) if key in TRUTHS}
        others = len(places.keys() - TRUTHS.keys())  # one, such as "unknown", may stand beside yes and no
        if others == 0 or (others == 1 and len(truths) == 2):
            return {word: truths[truth] for word, truth in TRUTHS.items() if truth in truths} | places
        return places

    @cached_property
    def code_places(self) -> dict[str, int]:
        """The place of each level by its `code_key`. The code 0.1 is 0.100000001 in 32 bits, and stays that code."""
        places: dict[str, int] = {}
        for place, level in enumerate(self.levels):
            if isinstance(level, float) and abs(level) < 1e7:
                widths = (float(np.float32(level)), float(str(np.float32(level))))
                places |= {code_key(width): place for width in widths if level in widths}
        return places | {code_key(level): place for place, level in reversed(list(enumerate(self.levels)))}

    def place_of(self, word: object) -> float:
        """The cell of a word that is no gap. An unknown level is `len(levels)`."""
        key = self.key(word)
        if key in self.places:
            return self.places[key]
        if key in NO_VALUE and self.gaps and self.distinct == len(self.levels):
            return np.nan
        return self.code_places.get(code_key(key), len(self.levels))

    def read(self, column: pd.Series, settings: ReadSettings) -> np.ndarray:
        codes, words = as_levels(column, self.gap_words)
        # pandas reads the level "None" as a gap.
        gap = self.places["none"] if "None" in self.levels and not self.gaps else np.nan
        return np.array([*map(self.place_of, words), gap])[codes]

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
        """Cells for slots. Known levels stand in for those not kept while that hardly changes their shares.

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


def far_count(distinct: np.ndarray, counts: np.ndarray) -> int:
    """How many of the first `distinct` values are repeated, and lie far from all the others. Either order will do."""
    for size in range(1, min(FAR_VALUES, len(distinct) - 2) + 1):
        if counts[size - 1] < FEWEST_PEOPLE:  # outliers, which the curve tames
            break
        rest, weights = distinct[size:], counts[size:]
        gap, width = abs(rest[0] - distinct[size - 1]), abs(rest[-1] - rest[0])
        if len(rest) <= GRID_VALUES:  # uneven steps are usual in a short scale
            width *= 5
        elif counts[:size].sum() >= 0.01 * counts.sum():  # a large mass is not hidden by a long tail
            width = min(width, np.ptp(rest[np.searchsorted(np.cumsum(weights) / weights.sum(), [0.05, 0.95])]) or width)
        if gap > width:
            return size
    return 0


def far_values(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which of the sorted `distinct` values are point masses such as -999 or 9999-12-31 -> (distinct,)."""
    size = len(distinct)
    if size > 2 * FAR_VALUES + GRID_VALUES:  # a mass at one end must not hide a mass at the other
        low = far_count(distinct[:-FAR_VALUES], counts[:-FAR_VALUES])
        high = far_count(distinct[low:][::-1], counts[low:][::-1])
    else:
        high = far_count(distinct[::-1], counts[::-1])
    low = far_count(distinct[: size - high], counts[: size - high])
    high = max(high, far_count(distinct[low:][::-1], counts[low:][::-1]))
    return (np.arange(size) < low) | (np.arange(size) >= size - high)


@dataclass(frozen=True, kw_only=True)
class NumberColumn(Scale):
    """Its features are the value, then an indicator for each `far` value, then one for gaps."""

    gaps: float  # share of the training rows
    flagged: bool = False  # has a "was missing" feature
    varies: bool = False  # has a value feature
    typical: float | None = None  # the median, without the far values
    far: tuple[float, ...] = ()  # point masses apart from the rest, which the value feature takes for gaps
    far_shares: tuple[float, ...] = ()
    span: tuple[float, ...] = ()  # where there are some: the lowest and highest of the rest
    grid: tuple[float, ...] = ()  # every value, where there are few
    quantiles: tuple[float, ...] = ()  # at SCORES
    curve: Literal["none", "log1p", "asinh"] = "none"
    spread: float = 1.0
    clipped: bool = False
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # an overflow is named at the end
    def fit(
        cls,
        column: pd.Series,
        title: str,
        flags: bool,
        logged: bool,
        clipped: bool,
        spelling: Spelling,
        people: np.ndarray | None = None,
        ordered: bool = False,
    ) -> "NumberColumn":
        """`people` (rows,) says whose each row is. An `ordered` column takes no value for a code."""
        start = cls(**asdict(Scale.of(column, title)) | asdict(spelling), gaps=1.0)
        cells = start.read(column)
        seen = np.sort(cells[~np.isnan(cells)])
        if not len(seen):
            return start
        people = None if people is None else people[np.argsort(cells)[: len(seen)]]
        if clipped:
            seen = seen.clip(*np.quantile(seen, [0.001, 0.999], method="nearest"))
        firsts = np.flatnonzero(np.r_[True, seen[1:] != seen[:-1]])
        distinct, counts = seen[firsts], np.diff(firsts, append=len(seen))
        holders = count_people(np.arange(len(distinct)).repeat(counts), people, len(distinct))
        far = far_values(distinct, np.where(holders < FEWEST_PEOPLE, holders, counts)) & (not clipped and not ordered)
        is_rest, fewest = ~far.repeat(counts), fewest_people(len(cells))
        rest, is_count = seen[is_rest], (start.kind == "number") & (distinct % 1 == 0) & (abs(distinct) <= SMALL_COUNT)
        is_shared = (holders >= fewest) | is_count
        start = start.with_precision(distinct[~far] if start.kind != "number" else distinct)

        # No value that is stored is one person's: the range ends where several reach, and the others are rounded.
        ends = [*shared_range(rest, None if people is None else people[is_rest], fewest), *distinct[is_shared & ~far]]
        knots = np.r_[min(ends), max(ends), rest[len(rest) // 2], np.quantile(seen, special.ndtr(SCORES))]
        knots = np.where(np.isin(knots, distinct[far]), knots, knots.clip(*knots[:2]))
        if fewest > 1:
            knots = np.where(np.isin(knots, distinct[is_shared]), knots, start.rounded(knots))
        low, high, typical, *quantiles = knots.tolist()
        has_grid = len(distinct) <= min(GRID_VALUES, max(len(seen) // 5, 2)) and (
            is_shared.all() or is_shared.sum() > 2
        )
        fitted = replace(
            start,
            gaps=1 - len(seen) / len(cells),
            flagged=flags and len(seen) < len(cells),
            varies=len(distinct) > 1,
            low=min([low, *distinct[far].tolist()]),
            high=max([high, *distinct[far].tolist()]),
            typical=typical,
            far=tuple(distinct[far].tolist()),
            far_shares=tuple((counts[far] / len(cells)).tolist()),
            span=(low, high) if far.any() else (),
            grid=tuple(distinct[is_shared].tolist()) if has_grid else (),
            quantiles=tuple(sorted(quantiles)),
            clipped=clipped,
        )
        if (~far).sum() <= 2:
            fitted = replace(fitted, mean=float(fitted.filled(cells).mean()), scale=float(np.ptp(rest) / FLAG) or 1.0)
        else:
            fitted = fitted.standardised(cells, rest, logged)
        if not (
            np.isfinite([fitted.mean, *fitted.quantiles]).all() and max(fitted.scale, fitted.spread) < LARGEST_SCALE
        ):
            raise UserError(
                f"Column {column.name!r} has numbers such as {max(seen[[0, -1]], key=abs):.3g}, which are too large to "
                "compute with. Divide the column, or blank them if they stand for infinity, or name it in data.drop."
            )
        return fitted

    def rounded(self, knots: np.ndarray) -> np.ndarray:
        """To a power of ten of steps that is well below their spacing. The first two are the ends, and move inwards."""
        is_inside = (knots[0] <= knots) & (knots <= knots[1])  # the others are far values
        if len(distinct := np.unique(knots[is_inside])) > 1:
            gaps = scipy.ndimage.median_filter(np.gradient(distinct), 5).clip(max=np.ptp(distinct) / 30)
        else:
            gaps = np.abs(distinct) / 10 + 1e-300
        steps, start = round(1 / self.step) if self.step else 1, knots[0] % 1 if self.zone else 0.0
        unit = 10 ** np.floor(np.log10(np.interp(knots, distinct, gaps) * steps / 3))
        unit = unit.clip(1) if self.step else unit
        units = ((knots - start) * steps / unit).round(6)
        low, high = (np.ceil(units[0]), np.floor(units[1])) if len(distinct) > 1 else units[:2].round()
        moved = start + np.r_[low, high, units[2:].round()] * unit / steps
        return np.where(is_inside, moved.clip(*moved[:2]), knots)

    def standardised(self, cells: np.ndarray, rest: np.ndarray, logged: bool) -> "NumberColumn":
        """Choose the curve, mean and scale. `rest` is the sorted `cells` without gaps and far values."""
        fitted, away = self, rest - self.typical
        spread = 1.5 * float(np.median(np.abs(away[away != 0])))
        sample = (away[:: len(away) // 50_000 + 1] / spread).clip(-1e9, 1e9)
        if logged and rest[0] >= 0:
            fitted = replace(self, curve="log1p")
        elif np.abs(away).max() > 100 * spread or abs(np.mean((sample - sample.mean()) ** 3)) > 2 * sample.std() ** 3:
            fitted = replace(self, curve="asinh", spread=spread)
        curved = fitted.bend(rest)
        mean = float(fitted.bend(self.filled(cells)).mean())
        return replace(fitted, mean=mean, scale=float(max(curved.std(), np.abs(curved - mean).max() / REACH)))

    @property
    def is_binary(self) -> bool:
        return self.kind == "number" and self.decimals == 0 and not self.origin and self.low >= 0 and self.high <= 1

    @property
    def features(self) -> list[Feature]:
        title, (up, down) = self.title, DIRECTIONS[self.kind]
        value = Feature(title, f"{title} {up}", f"{title} {down}", False)
        if self.kind == "number" and len(self.grid) == 2:
            high, low = (f"{title} = {self.literal(cell)}" for cell in (self.high, self.low))
            value = Feature(high, high, low, True)
        words = self.show(np.array(self.far)).tolist() if self.far else []
        far = [Feature(f"{title} = {word}", f"{title} = {word}", f"{title} not {word}", True) for word in words]
        return [value] * self.varies + far + [gap_feature(title)] * self.flagged

    @property
    def usual(self) -> float:
        """The cell of an ordinary row."""
        if self.far and max(self.far_shares) > 0.5:
            return self.far[int(np.argmax(self.far_shares))]
        return np.nan if self.typical is None or self.gaps > 0.5 else self.typical

    def filled(self, cells: np.ndarray) -> np.ndarray:
        """The typical value in place of gaps and far values."""
        absent = np.isnan(cells) | np.isin(cells, self.far) if self.far else np.isnan(cells)
        return np.where(absent, self.typical or 0.0, cells)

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

    def read(self, column: pd.Series, settings: ReadSettings | None = None) -> np.ndarray:
        """A column of 0 and 1 may also come as words for no and yes."""
        truths = truth_cells(column) if self.varies and self.is_binary else None
        cells = super().read(column, settings) if truths is None else truths
        for value in self.far:
            if self.kind == "number" and value % 1:  # -999.9 is another number in 32 bits
                cells = np.where(np.isclose(cells, value, rtol=1e-7, atol=0), value, cells)
        return cells

    def expand(self, cells: np.ndarray, out: np.ndarray) -> None:
        """Write the features of `cells` (rows,) to `out` (features, rows)."""
        if self.varies:
            out[0] = self.to_units(self.filled(cells)).clip(-REACH - 2, REACH + 2)
        for place, (value, share) in enumerate(zip(self.far, self.far_shares, strict=True), start=1):
            out[place] = ((cells == value) - share) * FLAG
        if self.flagged:
            out[-1] = (np.isnan(cells) - self.gaps) * FLAG

    def legal(self, cells: np.ndarray, dither: np.ndarray | float = 0.5) -> np.ndarray:
        """Into the range, and onto a value that the column can hold. A uniform `dither` rounds without bias."""
        low, high = self.span or (self.low, self.high)
        near = cells.clip(low, high)
        if self.grid:
            place = np.interp(near, self.grid, np.arange(len(self.grid))) + dither
            near = np.where(np.isnan(cells), np.nan, np.take(self.grid, np.nan_to_num(place).astype(int), mode="clip"))
        elif self.step:
            # Midnight in a time zone is no whole day in UTC.
            start, steps = low if self.zone else 0.0, round(1 / self.step)
            near = (start + np.floor(((near - start) * steps).round(6) + dither) / steps).clip(low, high)
        for value in self.far:
            near = np.where(np.abs(cells - value) < np.abs(cells - near), value, near)
        return near

    def snap(self, features: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The nearest legal cells (rows,) to `features` (features, rows)."""
        rows, (low, high) = features.shape[1], self.span or (self.low, self.high)
        cells = self.legal(self.from_units(features[0]).clip(low, high)) if self.varies else np.full(rows, self.low)
        for place, (value, share) in enumerate(zip(self.far, self.far_shares, strict=True), start=1):
            cells = np.where(features[place] / FLAG + share > 0.5, value, cells)
        gap = features[-1] / FLAG + self.gaps > 0.5 if self.flagged else random.random(rows) < self.gaps
        return np.where(gap, np.nan, cells)


Column = NumberColumn | CategoryColumn

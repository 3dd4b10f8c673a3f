"""Free text and vectors as the preprocessor's columns.

A column of text keeps its place among the user's columns. After those come a column for each of its terms and, with an
encoder, one for its meaning. All of these bear the name of the column that they are read from.
A vector has one cell like any other column. Its coordinates are extra cells, which follow those of the last column.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import special

from hhsae_lightning.data.columns import FLAG, REACH, SCORES, Column, Feature, NumberColumn, gap_feature
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.text.encoder import encode, identify
from hhsae_lightning.text.terms import COMMON, FEWEST_ROWS, PLAIN, choose_terms, matching, texts_of
from hhsae_lightning.text.vectors import as_matrix, packed

AXES = 128  # the most principal axes that a vector keeps
VECTOR_VARIANCE = 16.0  # of all of them together: a vector weighs as much as this many plain columns
FITTED_ROWS = 10_000


@dataclass(frozen=True, kw_only=True)
class TextColumn(NumberColumn):
    """The text itself, and the base of what is made from one. Its cell is 1, or a gap."""

    kind: Any = "text"
    caseless: bool = False  # see `fold_case`. A text's terms go by the text's own column.

    @property
    def features(self) -> list[Feature]:
        return [gap_feature(self.title)] * self.flagged

    @property
    def usual(self) -> float:
        return np.nan if self.gaps > 0.5 else 1.0

    def show(self, cells: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(cells), "missing", "recorded").astype(object)

    def say(self, cells: np.ndarray) -> np.ndarray:
        """Each cell as a reason."""
        return f"{self.title} " + self.show(cells)


@dataclass(frozen=True, kw_only=True)
class WordColumn(TextColumn):
    """Its cell is 1 where the text is `ILIKE pattern`. One that only an analyst's rule asks for has no feature."""

    kind: Any = "word"
    pattern: str
    high: float = 1.0  # with the next two, sampling takes it for a column of 0 and 1
    grid: tuple[float, ...] = (0.0, 1.0)
    scale: float = 1 / FLAG

    @property
    def word(self) -> str:
        return f'"{self.pattern[1:-1] if PLAIN.fullmatch(self.pattern) else self.pattern}"'

    @property
    def features(self) -> list[Feature]:
        has = f"{self.title} has {self.word}"
        return [Feature(has, has, f"{self.title} lacks {self.word}", True)] * self.varies

    @property
    def usual(self) -> float:
        return 0.0

    def expand(self, cells: np.ndarray, out: np.ndarray) -> None:
        out[:] = ((cells == 1) - self.mean) * FLAG

    def snap(self, features: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return self.legal(self.from_units(features[0])) if self.varies else np.zeros(features.shape[1])

    def show(self, cells: np.ndarray) -> np.ndarray:
        return np.where(cells == 1, f"has {self.word}", f"lacks {self.word}").astype(object)


@dataclass(frozen=True, kw_only=True)
class VectorColumn(TextColumn):
    """Its features are the vector along its principal axes, all on one scale. Its own cell is their length."""

    kind: Any = "vector"
    centre: np.ndarray = field(compare=False)  # (width,)
    axes: np.ndarray = field(compare=False)  # (width, n_axes), times the scale
    encoder: str | None = None  # makes the vectors from the column's text
    revision: str = ""
    is_uncut: bool = False  # it is the whole input, so it keeps its own numbers. `axes` is then (1, width), of scales.

    @classmethod
    def uncut(cls, name: str, title: str, vectors: np.ndarray, **encoder: Any) -> "VectorColumn":
        """`vectors` (rows, width) are those of training rows. Its features have a mean variance of 1."""
        seen = vectors[~np.isnan(vectors[:, 0])]
        if len(seen) < 2 or not np.ptp(seen, axis=0).any():
            raise UserError(f"The vectors of {name!r} are all the same or hold NaN. Nothing can be learned.")
        centre, scale = seen.mean(0, dtype=float), seen.var(0, dtype=float).mean() ** -0.5
        quantiles = tuple(np.quantile(np.linalg.norm(seen - centre, axis=1) * scale, special.ndtr(SCORES)).tolist())
        own: dict[str, Any] = {"gaps": 1 - len(seen) / len(vectors), "quantiles": quantiles, **encoder}
        return cls(name=name, title=title, centre=centre, axes=np.full((1, len(centre)), scale), is_uncut=True, **own)

    @classmethod
    def of_vectors(cls, name: str, title: str, vectors: np.ndarray, flags: bool, **encoder: Any) -> "VectorColumn":
        """`vectors` (rows, width) are those of training rows."""
        from sklearn.utils.extmath import randomized_svd  # slow to import

        seen, width = vectors[~np.isnan(vectors[:, 0])].astype(float), vectors.shape[1]
        gaps, centre, axes, quantiles = 1 - len(seen) / len(vectors), np.zeros(width), np.zeros((width, 0)), []
        # With nearly as many axes as rows, a row could be read back from them.
        if (count := min(AXES, width, len(seen) // FEWEST_ROWS)) and np.ptp(seen, axis=0).any():
            centre = seen.mean(0)
            _, lengths, directions = randomized_svd(seen - centre, count, random_state=0)
            scale = np.sqrt(min(VECTOR_VARIANCE, count) * len(seen) / np.square(lengths).sum())
            axes = np.ascontiguousarray(directions[lengths > 1e-5 * lengths[0]].T * scale)
            quantiles = np.quantile(np.linalg.norm((seen - centre) @ axes, axis=1), special.ndtr(SCORES)).tolist()
        own: dict[str, Any] = {"flagged": flags and 0 < gaps < 1, "quantiles": tuple(quantiles), **encoder}
        return cls(name=name, title=title, gaps=gaps, centre=centre, axes=axes, **own)

    @property
    def whole(self) -> str:
        return f"{self.title} as a whole"

    @property
    def features(self) -> list[Feature]:
        return [Feature(self.title, self.whole, self.whole, False)] * self.axes.shape[1] + super().features

    def coordinates(self, column: pd.Series) -> np.ndarray:
        """Raw cells -> (rows, n_axes), and NaN at a gap."""
        return self.project(self.vectors(column))

    def vectors(self, column: pd.Series) -> np.ndarray:
        width = len(self.centre)
        return encoded(column, self.encoder, self.revision, width) if self.encoder else as_matrix(column, width)

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors - self.centre) * self.axes if self.is_uncut else (vectors - self.centre) @ self.axes

    def restore(self, coordinates: np.ndarray) -> np.ndarray:
        """The vectors (rows, width) that have these `coordinates`, and nothing that the cut leaves out."""
        return self.centre + (coordinates / self.axes if self.is_uncut else coordinates @ np.linalg.pinv(self.axes))

    def cut_off(self, column: pd.Series) -> np.ndarray:
        """The squared length (rows,) of what the axes leave out of each raw cell, in the features' units."""
        if self.is_uncut or not self.axes.size:
            return np.zeros(len(column))
        vectors, scale = self.vectors(column), np.linalg.norm(self.axes[:, 0])
        return np.nan_to_num(np.square(scale * (vectors - self.restore(self.project(vectors)))).sum(1))

    def expand(self, cells: np.ndarray, out: np.ndarray) -> None:
        """`cells` (rows, 1 + n_axes) are its own, and then its coordinates."""
        reach = np.inf if self.is_uncut else REACH + 2
        out[: self.axes.shape[1]] = np.where(np.isnan(cells[:, 0]), 0, cells[:, 1:].T.clip(-reach, reach))
        if self.flagged:
            out[-1] = (np.isnan(cells[:, 0]) - self.gaps) * FLAG

    def say(self, cells: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(cells), f"{self.title} missing", self.whole).astype(object)


KINDS = {"text": TextColumn, "word": WordColumn, "vector": VectorColumn}
TEXT, VECTORS = pd.ArrowDtype(pa.large_string()), pd.ArrowDtype(pa.large_binary())  # in a typed table


def encoded(column: pd.Series, encoder: str, revision: str, width: int = 1) -> np.ndarray:
    """The vector (rows, width) of each text, and NaN at a gap."""
    texts = texts_of(column)
    made = encode(filled, encoder, revision) if (filled := texts.drop_null().to_pylist()) else np.zeros((0, width))
    vectors = np.full((len(texts), made.shape[1]), np.nan, np.float32)
    vectors[np.asarray(texts.is_valid())] = made
    return vectors


def fit_text(
    frame: pd.DataFrame, y: np.ndarray, titles: Mapping[str, str], flags: bool, encoder: str | None, people: np.ndarray
) -> dict[str, list[Column]]:
    """For each typed column of text or vectors in the training rows: its own column, and then those made from it."""
    found: dict[str, list[Column]] = {}
    share = max(1 / max((frame.dtypes == TEXT).sum(), 1), 100 / COMMON)
    for name in frame.columns[(frame.dtypes == TEXT) | (frame.dtypes == VECTORS)]:
        title, some = titles.get(name, name), frame[name].iloc[:: len(frame) // FITTED_ROWS + 1]
        if some.dtype == VECTORS:
            found[name] = [VectorColumn.of_vectors(name, title, as_matrix(some), flags)]
            continue
        texts = texts_of(frame[name])
        gaps, patterns = texts.null_count / len(texts), [f"%{term}%" for term in choose_terms(texts, y, people, share)]
        own: dict[str, Any] = {"name": name, "title": title, "gaps": gaps, "caseless": True}
        made = found[name] = [TextColumn(**own, flagged=flags and 0 < gaps < 1, low=1.0, high=1.0, grid=(1.0,))]
        seen = set()
        for pattern, rows in zip(patterns, matching(texts, patterns).T, strict=True):
            # Of terms that always come together, the longest word stands for all.
            if not rows.all() and (key := np.packbits(rows).tobytes()) not in seen:
                seen.add(key)
                made.append(WordColumn(**own, pattern=pattern, varies=True, mean=rows.mean()))
        if encoder:
            model, revision = identify(encoder)
            vectors, title = encoded(some, model, revision), f"meaning of {title}"
            made.append(VectorColumn.of_vectors(name, title, vectors, False, encoder=model, revision=revision))
    return found


def fit_uncut(frame: pd.DataFrame, encoder: str | None) -> dict[str, list[Column]]:
    """As `fit_text`, for rows with no label whose one column is a vector, or a text to encode. Else it is empty."""
    name, some = str(frame.columns[0]), frame.iloc[:: len(frame) // FITTED_ROWS + 1, 0]
    if frame.shape[1] == 1 and some.dtype == VECTORS:
        return {name: [VectorColumn.uncut(name, name, as_matrix(some))]}
    if frame.shape[1] == 1 and some.dtype == TEXT and encoder:
        model, revision = identify(encoder)
        vectors, text = encoded(some, model, revision), TextColumn(name=name, title=name, gaps=some.isna().mean())
        return {name: [text, VectorColumn.uncut(name, f"meaning of {name}", vectors, encoder=model, revision=revision)]}
    return {}


def read_text(columns: Sequence[Column], places: list[Any], given: Mapping[str, pd.Series], cells: np.ndarray) -> None:
    """Fill in the `cells` of all that is read from the `given` raw columns, at each column's `places`."""
    for name, raw in given.items():
        own = {place: c for place, c in enumerate(columns) if c.name == name and isinstance(c, TextColumn)}
        for place, column in own.items():
            if isinstance(column, VectorColumn) and column.features:
                coordinates = column.coordinates(raw)
                is_gap = np.isnan(coordinates[:, 0]) if coordinates.shape[1] else raw.isna().to_numpy()
                cells[:, places[place]] = np.c_[
                    np.where(is_gap, np.nan, np.linalg.norm(coordinates, axis=1)), coordinates
                ]
            elif column.kind == "text":
                texts, words = texts_of(raw), {at: c.pattern for at, c in own.items() if isinstance(c, WordColumn)}
                cells[:, place] = recorded = np.where(texts.is_valid(), 1, np.nan)
                for at, rows in zip(words, matching(texts, list(words.values()), column.caseless).T, strict=True):
                    cells[:, at] = rows * recorded


def as_typed(text: pd.Series) -> pd.Series:
    return pd.Series(pd.arrays.ArrowExtensionArray(texts_of(text)), text.index, name=text.name)


def typed_like(column: TextColumn, raw: pd.Series) -> pd.Series:
    """The raw cells of a new table, in the type that they have in a training table."""
    return packed(raw) if isinstance(column, VectorColumn) and not column.encoder else as_typed(raw)


def refuse_vectors(columns: Sequence[Column], work: str, advice: str = "") -> None:
    """Raise if the model uses a vector, its encoder's or the user's, which the `work` cannot carry."""
    if names := list(dict.fromkeys(c.name for c in columns if isinstance(c, VectorColumn))):
        raise UserError(
            f"{work} cannot carry vectors, and this model has them for {listing(names)}. "
            f"Train with no data.encoder, and with any vectors of your own in data.drop{advice}."
        )

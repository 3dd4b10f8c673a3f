"""Say columns, features, directions and cells in the user's own names and values."""

import re

import numpy as np
import pandas as pd

from hhsae_lightning.data.columns import CategoryColumn, Column
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.text.columns import TextColumn, VectorColumn, WordColumn

MARKED = re.compile("⟦(.*?)⟧")
TOP_FEATURES = 3
MINOR = 0.3  # of the strongest weight; anything weaker is not named


def marked(before: str, token: str, after: str) -> str:
    """A text that is shown for the sake of one token, as in "the ⟦river⟧ bank"."""
    before, token, after = (part.replace("⟦", "[").replace("⟧", "]") for part in (before, token, after))
    word = token.strip() or repr(token)[1:-1]
    return " ".join(f"{before}{' ' * token[:1].isspace()}⟦{word}⟧{after}".split())


def strongest(weights: np.ndarray, most: int) -> np.ndarray:
    """The places of up to `most` large positive weights, strongest first."""
    order = np.argsort(-weights, kind="stable")[:most]
    return order[weights[order] > max(MINOR * weights.max(initial=0), 0)]


def leading_features(preprocessor: Preprocessor, direction: np.ndarray, most: int) -> list[int]:
    """The features that `direction` (n_features,) moves most, one per column."""
    sizes, has_words = np.abs(direction), any(column.kind == "word" for column in preprocessor.columns)
    for column, span in zip(preprocessor.columns, preprocessor.spans, strict=True):
        if column.kind == "vector" and len(column.features):
            # A coordinate says nothing to a reader. Words speak for a vector, or else its first feature does.
            sizes[span], sizes[span.start] = 0, np.linalg.norm(direction[span]) * (not has_words)
        elif column.kind == "category" and len(moves := direction[span]) and moves.max() > 0.6 * -moves.min():
            sizes[span] = moves  # the level that rows move to says more than the one that they leave
    order = np.argsort(-sizes, kind="stable")
    best = order[np.unique(preprocessor.owners[order], return_index=True)[1]]
    return best[strongest(sizes[best], most)].tolist()


def phrase(preprocessor: Preprocessor, feature: int, weight: float) -> str:
    words = preprocessor.features[feature]
    return words.high if weight > 0 else words.low


def describe(preprocessor: Preprocessor, direction: np.ndarray, most: int = TOP_FEATURES) -> str:
    """Such as "Lactate high, MAP low"."""
    return ", ".join(phrase(preprocessor, f, direction[f]) for f in leading_features(preprocessor, direction, most))


def top_places(weights: np.ndarray, most: int, minor: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """The places (rows, most) of each row's largest weights, and those weights.

    The place is -1 where the weight is not positive, or not above `minor` times the row's largest.
    """
    left, rows = np.array(weights, order="C"), np.arange(len(weights))
    places, values = np.empty((len(left), most), np.int64), np.empty((len(left), most), left.dtype)
    for rank in range(most):  # far faster than sorting
        places[:, rank] = best = left.argmax(1)
        values[:, rank], left[rows, best] = left[rows, best], 0
    return np.where(values > np.maximum(minor * values[:, :1], 1e-6), places, -1), values


def cell_words(preprocessor: Preprocessor, cells: np.ndarray, places: np.ndarray) -> np.ndarray:
    """ "Lactate = 4.2" for the columns `places` (rows, most); None at -1."""
    words = np.full(places.shape, None, dtype=object)
    for place in np.unique(places[places >= 0]):
        column, (rows, ranks) = preprocessor.columns[place], np.nonzero(places == place)
        own = cells[rows, place]
        words[rows, ranks] = (
            column.say(own) if isinstance(column, TextColumn) else f"{column.title} = " + column.show(own)
        )
    return words


def join_words(words: np.ndarray, otherwise: str | None = None) -> np.ndarray:
    return np.array(["; ".join(filter(None, row)) or otherwise for row in words.tolist()], dtype=object)


def describe_column(column: Column, extremes: bool) -> dict[str, object]:
    if isinstance(column, CategoryColumn):
        pooled = column.distinct - column.own
        reading = f"{column.distinct:,} levels" + (f", {pooled:,} rare ones pooled" if pooled else "")
        reading += "" if column.one_hot else ", label-encoded"
    else:
        reading = "{} to {}".format(*column.show(np.array([column.low, column.high]))) if extremes else "varies"
        reading += ", whole" if column.decimals == 0 and column.kind == "number" else ""
        reading += "" if column.curve == "none" else f", {column.curve}"
    if not column.features:
        constant = not isinstance(column, CategoryColumn) or column.own
        reading = "unused: " + ("empty" if column.gaps == 1 else "constant" if constant else "every level is rare")
    size = len(column.features)
    return {
        "column": column.title,
        "kind": column.kind,
        "gaps": round(column.gaps, 3),
        "features": size,
        "reading": reading,
    }


def describe_text(own: list[TextColumn]) -> dict[str, object]:
    """`own` are a column of text or vectors, and those that are made from it."""
    words = sum(isinstance(column, WordColumn) and column.varies for column in own)
    parts = [f"{words:,} words and pairs"] * bool(words)
    for column in own:
        if isinstance(column, VectorColumn) and column.axes.size:
            source = f"meaning by {column.encoder} (revision {column.revision[:8]}): " if column.encoder else ""
            cut = "" if column.is_uncut else f" on {column.axes.shape[1]} axes"
            parts.append(f"{source}{len(column.centre):,} numbers{cut}")
    first, size = own[0], sum(len(column.features) for column in own)
    lack = (
        "empty" if first.gaps == 1 else "no word is shared by many rows" if first.kind == "text" else "too few or alike"
    )
    reading = "; ".join(parts) or ("only its gaps: " if size else "unused: ") + lack
    return {
        "column": first.title,
        "kind": first.kind,
        "gaps": round(first.gaps, 3),
        "features": size,
        "reading": reading,
    }


def describe_columns(preprocessor: Preprocessor, extremes: bool = True) -> pd.DataFrame:
    """A line per column. Without `extremes` it gives no range, which in an older model is that of single rows."""
    texts = [column for column in preprocessor.columns if isinstance(column, TextColumn)]
    return pd.DataFrame(
        describe_text([own for own in texts if own.name == column.name])
        if isinstance(column, TextColumn)
        else describe_column(column, extremes)
        for column in preprocessor.columns[: len(preprocessor.names)]
    )

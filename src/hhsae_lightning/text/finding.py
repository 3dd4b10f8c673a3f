"""Tell the columns of free text and of vectors from the others, in a training table."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hhsae_lightning.data.columns import KNOWN_LEVELS
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import holds_lists
from hhsae_lightning.reading.inference import PROBE, Typed, temporal_kind
from hhsae_lightning.text.columns import AXES, as_typed
from hhsae_lightning.text.terms import COMMON, TELLING, UNSPACED, texts_of
from hhsae_lightning.text.vectors import packed

FEWEST_TEXTS, DISTINCT_SHARE = 50, 0.1  # with fewer distinct cells, a column holds levels
FEWEST_WORDS = 3  # in an average cell. Two characters of a script with no spaces count as one.
WORD = rf"[{UNSPACED}]{{2}}|(^|\s)\pL"
LIMITS = "So the model cannot sample, and only its rules can be exported."


def is_free_text(column: pd.Series, date_format: str | None = None) -> bool:
    """Whether its cells have several words each, and seldom repeat."""
    kinds = ("string", "mixed", "mixed-integer")  # a note may be just a number or a date
    if column.dtype == "category" or pd.api.types.infer_dtype(column, skipna=True) not in kinds:
        return False
    filled = column.dropna()
    sample = filled.iloc[:: len(filled) // PROBE + 1]
    joined = "".join(cell for cell in sample.to_numpy(object) if isinstance(cell, str))
    if joined.isascii() and len(joined.split()) <= 1:
        return False  # WORD is slow to compile, and a wide table has a thousand such columns
    probe = pc.utf8_slice_codeunits(texts_of(sample).drop_null(), 0, 200).cast(pa.string())
    if not len(probe) or pc.mean(pc.count_substring_regex(probe, WORD)).as_py() < FEWEST_WORDS:
        return False
    texts = texts_of(filled).drop_null()
    enough = min(max(FEWEST_TEXTS, DISTINCT_SHARE * len(texts)), KNOWN_LEVELS)
    return len(texts.unique()) >= enough and temporal_kind(probe, date_format) is None


def text_and_vectors(raw: pd.DataFrame, settings: TableSettings) -> tuple[list[str], list[str]]:
    """The names of the columns of free text, and of those of vectors."""
    untyped = [name for name in raw if name not in (*settings.categorical, *settings.numeric)]
    vectors = [name for name in untyped if holds_lists(raw[name])]
    texts = [name for name in untyped if name in settings.text or is_free_text(raw[name], settings.date_format)]
    return [name for name in texts if name not in vectors], vectors


def added_width(raw: pd.DataFrame, settings: TableSettings) -> int:
    """About how many more numbers a row of `raw` takes in memory, once its text and its vectors are read."""
    texts, vectors = text_and_vectors(raw, settings)
    of_texts = (COMMON + TELLING) * bool(texts) + AXES * len(texts) * bool(settings.encoder)
    return of_texts + sum(len(raw[name].dropna().iloc[0]) + AXES for name in vectors)


def typed_text(raw: pd.DataFrame, settings: TableSettings) -> dict[str, Typed]:
    """The columns of `raw` that hold free text or vectors, in the types by which a preprocessor knows them."""
    texts, vectors = text_and_vectors(raw, settings)
    if settings.encoder and not texts:
        raise UserError("data.encoder needs a column of free text, and none was found. Name it: data.text=[COLUMN].")
    found = {name: Typed(packed(raw[name]), note=f"Column {name!r} holds vectors. {LIMITS}") for name in vectors}
    for name in texts:
        how = f"its words and its meaning. {LIMITS}" if settings.encoder else "its words."
        advice = "" if name in settings.text else " If the column holds codes, list it in data.categorical."
        note = f"Column {name!r} is read as free text, through {how}{advice}"
        found[name] = Typed(as_typed(raw[name]), note=note)
    return {name: found[name] for name in raw if name in found}

"""Tell the columns of free text and of vectors from the others, in a training table."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hhsae_lightning.data.columns import KNOWN_LEVELS
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.data.text.terms import UNSPACED, texts_of
from hhsae_lightning.data.text.vectors import holds_lists, packed
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.inference import PROBE, Typed, temporal_kind

FEWEST_TEXTS, DISTINCT_SHARE = 50, 0.1  # with fewer distinct cells, a column holds levels
FEWEST_WORDS = 3  # in an average cell. Two characters of a script with no spaces count as one.
WORD = rf"[{UNSPACED}]{{2}}|(^|\s)\pL"


def is_free_text(column: pd.Series, date_format: str | None = None) -> bool:
    """Whether its cells have several words each, and seldom repeat."""
    if column.dtype == "category" or pd.api.types.infer_dtype(column, skipna=True) != "string":
        return False
    filled = column.dropna()
    sample = filled.iloc[:: len(filled) // PROBE + 1]
    if (joined := "".join(sample.to_numpy(object))).isascii() and len(joined.split()) <= 1:
        return False  # WORD is slow to compile, and a wide table has a thousand such columns
    probe = pc.utf8_slice_codeunits(texts_of(sample).drop_null(), 0, 200).cast(pa.string())
    if not len(probe) or pc.mean(pc.count_substring_regex(probe, WORD)).as_py() < FEWEST_WORDS:
        return False
    texts = texts_of(filled).drop_null()
    enough = min(max(FEWEST_TEXTS, DISTINCT_SHARE * len(texts)), KNOWN_LEVELS)
    return len(texts.unique()) >= enough and temporal_kind(probe, date_format) is None


def typed_text(raw: pd.DataFrame, settings: TableSettings) -> dict[str, Typed]:
    """The columns of `raw` that hold free text or vectors, in the types by which a preprocessor knows them."""
    found, has_text = {}, False
    for name, column in raw.items():
        if name in settings.categorical or name in settings.numeric:
            continue
        if holds_lists(column):
            found[name] = Typed(packed(column), note=f"Column {name!r} holds vectors, and is used as one column.")
        elif name in settings.text or is_free_text(column, settings.date_format):
            values, has_text = pd.Series(pd.arrays.ArrowExtensionArray(texts_of(column)), raw.index, name=name), True
            note = f"Column {name!r} is read as free text, through its words"
            note += " and its meaning." if settings.encoder else "."
            note += " Such a model cannot sample, and only its rules can be exported."
            note += " List the column in data.categorical if it holds codes." * (name not in settings.text)
            found[name] = Typed(values, note=note)
    if settings.encoder and not has_text:
        raise UserError("data.encoder needs a column of free text, and none was found. Name it: data.text=[COLUMN].")
    return found

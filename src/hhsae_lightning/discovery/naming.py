"""Name atoms, motifs and modules by the texts that are shown beside their strongest rows."""

import re

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.people import FEWEST_PEOPLE
from hhsae_lightning.data.words import MARKED
from hhsae_lightning.text.columns import TEXT
from hhsae_lightning.text.terms import ADDRESSES

STRONG_SHARE, FEWEST_STRONG = 0.1, 20  # a unit is strong on this share of the rows where it fires, or on this many
WORDS, FEWEST_TIMES, LEAST_LIFT = 4, 3, 2.0


def strong_rows(codes: sparse.csr_matrix) -> sparse.csr_matrix:
    """Activations (rows, units) -> 1 where a unit is strong (units, rows)."""
    active = codes.tocoo()
    by_unit = pd.Series(active.data).groupby(active.col)
    top = by_unit.rank("first", ascending=False) <= (STRONG_SHARE * by_unit.transform("size")).clip(FEWEST_STRONG)
    return sparse.csr_matrix((np.ones(top.sum()), (active.col[top], active.row[top])), active.shape[::-1])


def shown_texts(part: Part) -> list[pd.Series]:
    """Those that are only shown, and the columns of free text."""
    table = part.table
    frames = table.hidden[table.shown], table.features.loc[:, table.features.dtypes == TEXT]
    return [column.iloc[part.rows].astype("string").fillna("") for frame in frames for _, column in frame.items()]


def terms_of(text: str) -> list[str]:
    return MARKED.findall(text) or re.findall(r"\w[\w']+", text.lower())


def names_in_words(part: Part, strong: sparse.csr_matrix) -> list[str] | None:
    """For each line of `strong` (units, rows), words and the share of its rows with each, as in `"alarm" 95%`.

    Only a marked token counts in its text. A name is empty if no word stands out. None if no text is for this.
    """
    if not (part.table.shown or (part.preprocessor.uncut and shown_texts(part))):
        return None
    texts = pd.Series(map(" ".join, zip(*shown_texts(part), strict=True)), dtype="string[pyarrow]")
    for address in ADDRESSES:
        texts = texts.str.replace(address, " ", regex=True)
    counter = CountVectorizer(analyzer=terms_of, binary=True, min_df=FEWEST_PEOPLE)
    try:
        has = counter.fit_transform(texts)
    except ValueError:  # no word is shared
        return [""] * strong.shape[0]
    terms, usual, names = counter.get_feature_names_out(), has.getnnz(0) / len(texts), []
    for counts, rows in zip(strong @ has, strong.getnnz(1), strict=True):
        shares = counts.data / max(rows, 1)
        lifts = shares / usual[counts.indices]
        scores = shares * np.log(lifts) * (lifts >= LEAST_LIFT) * (counts.data >= FEWEST_TIMES)
        best = np.argsort(-scores, kind="stable")[: min(WORDS, np.count_nonzero(scores))]
        names.append(", ".join(f'"{terms[counts.indices[at]]}" {shares[at]:.0%}' for at in best))
    return names

"""The chain of evidence for a row: module -> motifs -> atoms -> features and their values."""

import numpy as np
import pandas as pd
from scipy import sparse

from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.words import MINOR, TOP_FEATURES, cell_words, join_words, top_places
from hhsae_lightning.discovery.kinds import NONE, Kinds
from hhsae_lightning.discovery.profiles import TOP_ATOMS
from hhsae_lightning.fitted import Codes, Fitted


def motif_activations(motifs: sparse.csr_matrix, member: np.ndarray, kinds: Kinds) -> sparse.coo_matrix:
    """The activations of each row's own module's motifs; all of them in a row where none of those fired."""
    has = np.zeros((len(kinds) + 1, motifs.shape[1]), bool)  # the last line is NONE's
    for place, kind in enumerate(kinds):
        has[place, kind.motifs] = True
    active = motifs.tocoo(copy=True)
    own = kinds.by_row(member[active.row], has)[np.arange(active.nnz), active.col]
    active.data *= own | ~np.isin(active.row, active.row[own])
    active.eliminate_zeros()
    return active


def chain(
    fitted: Fitted, cells: np.ndarray, x: np.ndarray, codes: Codes, member: np.ndarray, kinds: Kinds
) -> pd.DataFrame:
    """A line per row, active motif, active atom that the motif is made of, and column that drives the atom."""
    preprocessor = fitted.preprocessor
    motifs = motif_activations(codes.motifs, member, kinds)
    atoms = codes.atoms.tocoo()
    links = pd.merge(
        pd.DataFrame({"row": motifs.row, "motif": motifs.col, "motif_activation": motifs.data}),
        pd.DataFrame({"row": atoms.row, "atom": atoms.col, "atom_activation": atoms.data}),
    )
    links["support"] = links["atom_activation"] * fitted.motif_atoms[links["motif"], links["atom"]]
    links = links.sort_values(["row", "motif_activation", "support"], ascending=[True, False, False])
    best = links.groupby(["row", "motif"])["support"].transform("max")
    links = links[links["support"] > (MINOR * best).clip(lower=0)].groupby(["row", "motif"]).head(TOP_ATOMS)

    rows = links["row"].to_numpy()
    weights = preprocessor.by_column(fitted.atom_directions[links["atom"]] * x[rows])
    places, values = top_places(weights, TOP_FEATURES, MINOR)
    link, rank = np.nonzero(places >= 0)
    names = np.array([column.name for column in preprocessor.columns], dtype=object)
    lines = links.iloc[link].drop(columns="support").reset_index(drop=True)
    lines.insert(1, "module", module_column(member[rows[link]]))
    words = cell_words(preprocessor, cells[rows], places)
    return lines.assign(column=names[places[link, rank]], evidence=words[link, rank], weight=values[link, rank])


def module_column(member: np.ndarray) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(member.astype(np.int64), member == NONE)


def top_evidence(
    preprocessor: Preprocessor, cells: np.ndarray, x: np.ndarray, member: np.ndarray, kinds: Kinds
) -> np.ndarray:
    """The values in which each row is most like its module (rows,); None for a row with no module."""
    rows, words = np.flatnonzero(member != NONE), np.full(len(member), None, dtype=object)
    if len(rows):
        pushes = np.array([kind.push for kind in kinds], np.float32)
        places, _ = top_places(preprocessor.by_column(kinds.by_row(member[rows], pushes) * x[rows]), TOP_FEATURES)
        words[rows] = join_words(cell_words(preprocessor, cells[rows], places))
    return words

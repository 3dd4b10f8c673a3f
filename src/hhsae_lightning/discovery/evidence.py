"""The chain of evidence for a row: kind -> motif -> atoms -> columns and their values.

In a tuned network the chain is the computation itself. The paper's modules, and those of older models, are decided in
other ways, so their chain only describes the row.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.words import MINOR, TOP_FEATURES, top_places
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.discovery.membership import NONE, ByMotif
from hhsae_lightning.discovery.profiles import TOP_ATOMS
from hhsae_lightning.logs.recipe import History
from hhsae_lightning.risk.reasons import Attribution, reason_words

COLUMNS = [
    "row", "module", "motif", "motif_activation", "atom", "atom_activation", "column", "evidence", "weight",
    "atom_part", "motif_bias",
]  # fmt: skip


def module_column(member: np.ndarray) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(member.astype(np.int64), member == NONE)


def deciding_motifs(membership: ByMotif, motifs: np.ndarray, member: np.ndarray) -> np.ndarray:
    """The strongest motif (rows,) of each row's kind, or of all for a row with no kind. NONE if that does not fire."""
    allowed = (member[:, None] == membership.numbers) | (member[:, None] == NONE)
    motifs = np.where(allowed, motifs, 0)
    return np.where(motifs.max(1) > 0, motifs.argmax(1), NONE)


def likeness_to_kind(kinds: Kinds, preprocessor: Preprocessor, x: np.ndarray, member: np.ndarray) -> np.ndarray:
    """How far each column (rows, n_columns) lies the way of the kind's mean. This speaks for a row with no motif."""
    pushes = np.array([*(kind.push for kind in kinds), np.zeros(x.shape[1])], np.float32)
    return preprocessor.by_column(kinds.by_row(member, pushes) * x).astype(float)


def computed_links(attribution: Attribution, membership: ByMotif, x: np.ndarray, member: np.ndarray) -> pd.DataFrame:
    """A line per row, atom of its motif, and column. `weight` is the column's share of the atom's part.

    The columns are those with the largest part in the motif or in one of its atoms. An atom that the row has switched
    off has its lines too, so that parts and weights both add up.
    """
    network = attribution.network
    out = network(network.inputs(x))
    motifs = deciding_motifs(membership, out.motifs, member)
    weights = network.motif_weights[motifs] * (motifs != NONE)[:, None]
    away, scaled = out.inputs - attribution.average.inputs, attribution.slopes(out) * weights
    row, atom = ((out.atoms + attribution.average.atoms) * weights).nonzero()
    parts = attribution.by_column(away[row] * network.encoder[atom] * scaled[row, atom, None])  # (links, n_columns)

    shown = np.zeros((len(x), parts.shape[1] + 1), bool)  # the last column takes the place -1
    np.put_along_axis(shown, top_places(attribution.parts(out, weights), TOP_FEATURES)[0], True, 1)
    shown[row, parts.argmax(1)] = True
    link, place = np.nonzero(shown[row, :-1] & ((parts != 0) | (parts.argmax(1)[:, None] == range(parts.shape[1]))))
    row, atom = row[link], atom[link]
    lines = {
        "row": row,
        "atom": atom,
        "place": place,
        "weight": parts[link, place],
        "motif": motifs[row],
        "motif_bias": network.motif_bias[motifs[row]],
        "motif_activation": out.motifs[row, motifs[row]],
        "atom_activation": out.atoms[row, atom],
        "atom_part": (out.atoms * weights)[row, atom],
    }
    return pd.DataFrame(lines).sort_values(["row", "atom_part", "atom", "weight"], ascending=[True, False, True, False])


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


def described_links(
    network: Any, preprocessor: Preprocessor, x: np.ndarray, member: np.ndarray, kinds: Kinds
) -> pd.DataFrame:
    """A line per row, active motif, active atom that the motif is made of, and column that drives the atom."""
    codes = network.encode(x)
    motifs, atoms = motif_activations(codes.motifs, member, kinds), codes.atoms.tocoo()
    links = pd.merge(
        pd.DataFrame({"row": motifs.row, "motif": motifs.col, "motif_activation": motifs.data}),
        pd.DataFrame({"row": atoms.row, "atom": atoms.col, "atom_activation": atoms.data}),
    )
    links["support"] = links["atom_activation"] * network.motif_atoms[links["motif"], links["atom"]]
    links = links.sort_values(["row", "motif_activation", "support"], ascending=[True, False, False])
    best = links.groupby(["row", "motif"])["support"].transform("max")
    links = links[links["support"] > (MINOR * best).clip(lower=0)].groupby(["row", "motif"]).head(TOP_ATOMS)

    weights = preprocessor.by_column(network.atom_directions[links["atom"]] * x[links["row"]])
    places, values = top_places(weights, TOP_FEATURES, MINOR)
    link, rank = np.nonzero(places >= 0)
    return links.iloc[link].assign(place=places[link, rank], weight=values[link, rank])


def chain(
    network: Any, preprocessor: Preprocessor, cells: np.ndarray, kinds: Kinds, history: History | None = None
) -> pd.DataFrame:
    """A line per row, motif, atom and column."""
    member = kinds.assign(network, preprocessor, cells, x := preprocessor.expand(cells))
    if isinstance(kinds.membership, ByMotif):
        lines = computed_links(Attribution(network, preprocessor), kinds.membership, x, member)
    else:
        lines = described_links(network, preprocessor, x, member, kinds)
    rows, places = lines["row"].to_numpy(), lines["place"].to_numpy()
    return (
        lines.assign(
            module=module_column(member[rows]),
            column=np.array([column.name for column in preprocessor.columns], dtype=object)[places],
            evidence=reason_words(preprocessor, cells[rows], places[:, None], history)[:, 0],
        )
        .reindex(columns=COLUMNS)
        .reset_index(drop=True)
    )

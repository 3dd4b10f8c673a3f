"""A kind's profile: the atoms that really drive its motifs, and the values that really drive those atoms."""

import numpy as np
import pandas as pd

from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.words import TOP_FEATURES, phrase, strongest
from hhsae_lightning.model.tuned import AnyNetwork

TOP_ATOMS = 4  # of a motif, where its decoder is all that there is to go by
MOST_ATOMS = 8
WEAK_PART = 0.03  # of what a motif gets from all its atoms
# A listed atom fires in this share of the kind's rows, and this many times as often as elsewhere.
FIRES_IN, FIRES_MORE = 0.3, 1.8
CLEAR_Z = 3.0  # a listed value differs between the kind and the other rows by this many standard errors
MOST_ROWS = 20_000
COLUMNS = [
    "motif", "atom", "atom_weight", "column", "feature", "feature_weight",
    "module", "fires_in_module", "fires_elsewhere", "atom_share",
]  # fmt: skip


def some(chosen: np.ndarray) -> np.ndarray:
    """The places of at most MOST_ROWS of the rows that `chosen` (rows,) marks."""
    return np.flatnonzero(chosen)[:: chosen.sum() // MOST_ROWS + 1]


def atom_parts(network: AnyNetwork, x: np.ndarray, motifs: list[int]) -> np.ndarray:
    """Each atom's part in each of the `motifs`, over the rows of `x` where that fires -> (motifs, n_atoms)."""
    fires = (network.motif_codes(x)[:, motifs] > 0).astype(float)
    return (fires.T @ network.atom_codes(x)).toarray() * network.motif_atoms[motifs].clip(0)


def composition(parts: np.ndarray) -> tuple[float, float]:
    """Means over the motifs of `parts` (motifs, n_atoms): how many atoms make up 90%, and the entropy in nats."""
    shares = -np.sort(-parts / parts.sum(1, keepdims=True).clip(1e-30), axis=1)
    counts = np.minimum((shares.cumsum(1) < 0.9).sum(1) + 1, np.count_nonzero(shares, axis=1))
    return float(counts.mean()), float(-(shares * np.log(shares + 1e-30)).sum(1).mean())


def marking_features(
    preprocessor: Preprocessor, inside: np.ndarray, outside: np.ndarray
) -> dict[int, tuple[int, float]]:
    """By column, the feature that is most clearly higher or lower `inside` than `outside`, and by how much."""
    gaps = inside.mean(0) - outside.mean(0)
    clear = np.abs(gaps) > CLEAR_Z * np.sqrt(np.maximum(inside.var(0), outside.var(0)) / len(inside))
    found = {}
    for place, (column, span) in enumerate(zip(preprocessor.columns, preprocessor.spans, strict=True)):
        # The level that rows move to says more than the one that they leave.
        has_levels = column.kind == "category" and span.stop - span.start > 1
        sizes = np.where(clear[span], gaps[span] if has_levels else np.abs(gaps[span]), 0)
        if sizes.max(initial=0) > 0:
            feature = span.start + int(sizes.argmax())
            found[place] = feature, float(gaps[feature])
    return found


def profiles(
    preprocessor: Preprocessor, network: AnyNetwork, rows: Rows, member: np.ndarray, motifs: dict[int, list[int]]
) -> pd.DataFrame:
    """A line per kind, motif, atom and feature. `motifs` has those of each kind, and `member` is (rows,)."""
    lines = []
    for number, own in motifs.items():
        inside, outside = (rows.select(some((member == number) == side)) for side in (True, False))
        if not (own and len(inside) and len(outside)):
            continue
        fires = [network.atom_codes(side.x) > 0 for side in (inside, outside)]
        within, elsewhere = (
            side.weights @ f / side.weights.sum() for side, f in zip((inside, outside), fires, strict=True)
        )
        marks, usual = marking_features(preprocessor, inside.x, outside.x), network.mean_drive(outside.x)
        is_mark = np.isin(np.arange(len(preprocessor.columns)), list(marks))
        for motif, parts in zip(own, atom_parts(network, inside.x, own), strict=True):
            shares = parts / max(parts.sum(), 1e-30)
            listed = (shares > WEAK_PART) & (within >= FIRES_IN) & (within >= FIRES_MORE * elsewhere)
            for atom in np.argsort(-shares * listed, kind="stable")[: min(listed.sum(), MOST_ATOMS)]:
                drive = network.mean_drive(inside.x[fires[0][:, atom].nonzero()[0]])[[atom]] - usual[[atom]]
                drive = preprocessor.by_column(drive)[0] * is_mark
                for place in strongest(drive, TOP_FEATURES):
                    feature, gap = marks[place]
                    words, weight = (
                        phrase(preprocessor, feature, gap),
                        np.sign(gap) * drive[place] / np.linalg.norm(drive),
                    )
                    lines.append((
                        motif, atom, network.motif_atoms[motif, atom], preprocessor.columns[place].name, words, weight,
                        number, within[atom], elsewhere[atom], shares[atom],
                    ))  # fmt: skip
    return pd.DataFrame(lines, columns=COLUMNS)

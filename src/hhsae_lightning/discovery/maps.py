"""Two-dimensional maps of rows. The only place that imports UMAP, which is slow to start."""

import warnings

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.discovery.cofiring import unit
from hhsae_lightning.discovery.evidence import module_column
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.fitted import Fitted

FEWEST_POINTS = 20
POINTS = 1200  # of each class


def embed(vectors: np.ndarray, seed: int) -> np.ndarray:
    """(rows, width) -> (rows, 2)."""
    # Small inputs make UMAP compile a distance loop for half a minute, so it is given the neighbours.
    distances, neighbours = NearestNeighbors(n_neighbors=15).fit(vectors).kneighbors(vectors)
    with warnings.catch_warnings(action="ignore"):
        import umap

        model = umap.UMAP(
            min_dist=0.3, n_epochs=200, init="pca", random_state=seed, precomputed_knn=(neighbours, distances)
        )
        return model.fit_transform(vectors).astype(float).round(3)


def map_rows(fitted: Fitted, part: Part, kinds: Kinds, seed: int) -> pd.DataFrame:
    """Positives and as many negatives, placed by the direction of what their atoms decode to."""
    random = np.random.default_rng(seed)
    part = part.select(np.concatenate([random.permutation(np.flatnonzero(part.y == y))[:POINTS] for y in (0, 1)]))
    if len(part) < FEWEST_POINTS:
        return pd.DataFrame(columns=["x", "y", "label", "module", "id"])
    codes = fitted.encode(part.x)
    x, y = embed(unit(codes.atoms @ fitted.atom_directions), seed).T
    member = module_column(kinds.assign_part(fitted, part))
    return pd.DataFrame({"x": x, "y": y, "label": part.y, "module": member, "id": part.ids})

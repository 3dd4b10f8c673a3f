"""The map of rows in the report."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from hhsae_lightning.analysis.kinds import row_lines
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.discovery.communities import umap_layout
from hhsae_lightning.model.autoencoder import unit
from hhsae_lightning.paper.maps import FEWEST_POINTS
from hhsae_lightning.pipeline.model import Model

POINTS = 1000  # at most half of them cases; igraph lays them out in under a second
NEIGHBOURS = 12


def quick_layout(vectors: np.ndarray, seed: int) -> np.ndarray:
    """(rows, width) -> (rows, 2) by igraph's UMAP, which needs no compiling."""
    random = np.random.default_rng(seed)
    # Equal rows would land on one spot, where only the top one could be pointed at.
    vectors = np.c_[vectors, np.zeros(len(vectors))] + random.normal(0, 1e-4, (len(vectors), vectors.shape[1] + 1))
    distances, neighbours = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(vectors).kneighbors()
    start = PCA(2, random_state=seed).fit_transform(vectors)
    return umap_layout(neighbours, distances, 10 * start / np.abs(start).max(), seed).round(3)


def map_rows(model: Model, part: Part, seed: int) -> pd.DataFrame:
    """A sample of cases and other rows, placed by the direction of what their atoms decode to."""
    random = np.random.default_rng(seed)
    others, cases = (random.permutation(np.flatnonzero(part.y == y)) for y in (0, 1))
    part = part.select(np.r_[cases[: POINTS // 2], others][:POINTS])
    if len(part) < FEWEST_POINTS:
        return pd.DataFrame(columns=["x", "y", "label", "module", "id"])
    codes = model.network.encode(part.x)
    x, y = quick_layout(unit(codes.atoms @ model.network.atom_directions), seed).T
    return row_lines(model, part).assign(x=x, y=y).reset_index(drop=True)

"""Group motifs by their affinity. igraph and leidenalg are GPL, and are imported here alone."""

import warnings

import numpy as np
from sklearn.cluster import SpectralClustering

from hhsae_lightning.discovery.settings import DiscoverySettings


def communities(affinity: np.ndarray, settings: DiscoverySettings, seed: int) -> np.ndarray:
    """A community number (motifs,) from a symmetric `affinity` (motifs, motifs) with a zero diagonal."""
    if not affinity.any() or (settings.method == "spectral" and len(affinity) <= settings.n_modules):
        return np.arange(len(affinity))
    if settings.method == "spectral":
        model = SpectralClustering(settings.n_modules, affinity="precomputed", random_state=seed)
        with warnings.catch_warnings(action="ignore"):  # a graph in several pieces is expected
            return model.fit_predict(affinity)

    import igraph
    import leidenalg

    graph = igraph.Graph.Weighted_Adjacency(affinity.tolist(), mode="undirected")
    # Constant Potts, not modularity, which would pair off motifs that hardly ever meet.
    partition = leidenalg.find_partition(
        graph, leidenalg.CPMVertexPartition, weights="weight", resolution_parameter=settings.resolution, seed=seed
    )
    return np.array(partition.membership)

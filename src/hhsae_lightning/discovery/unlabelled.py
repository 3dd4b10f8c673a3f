"""Modules with no label: groups of motifs that fire together, as in the paper. They make no claim about any risk."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.words import describe
from hhsae_lightning.discovery.cofiring import affinity
from hhsae_lightning.discovery.communities import communities, graph_communities
from hhsae_lightning.discovery.description import named_apart
from hhsae_lightning.discovery.kinds import Kind, Kinds
from hhsae_lightning.discovery.membership import ByDirection, Direction, strongest_direction, tally
from hhsae_lightning.discovery.method import FEWEST_CASES, column_means
from hhsae_lightning.discovery.naming import names_in_words
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.model.autoencoder import Autoencoder, unit
from hhsae_lightning.model.parts import ACTIVATIONS

MOST_ROWS = 20_000
TOP_K = ("gated_top_k", "top_k")  # the activations that learn no threshold of their own
RESOLUTION = 3.5  # of the modularity. A row has so few motifs that the paper's fixed affinity would join none.


def with_clustered_motifs(autoencoder: Autoencoder, train: Part, seed: int) -> Autoencoder:
    """Each motif becomes the direction of one k-means cluster of the rows, as the atoms rebuild them.

    A trained motif sees only which atoms share a row. This one also joins atoms that point alike but never meet.
    """
    shape, decoder = autoencoder.shape, autoencoder.atom_decoder
    atoms = autoencoder.atom_codes(train.sample(MOST_ROWS, seed).x)
    is_built_in = autoencoder.spec is None and shape.activation["_target_"] in map(ACTIVATIONS.get, TOP_K)
    if not (is_built_in and 0 < shape.n_motifs <= atoms.shape[0]):
        return autoencoder
    with warnings.catch_warnings(action="ignore"):  # rows may repeat
        found = KMeans(shape.n_motifs, n_init=1, max_iter=50, random_state=seed).fit(unit(atoms @ decoder))
    weights = {name: np.zeros(shape.n_motifs) for name in ("gate_bias", "log_scale", "magnitude_bias")}
    weights["encoder"] = decoder @ unit(found.cluster_centers_).T
    weights["decoder"] = unit(np.eye(shape.n_motifs)[found.labels_].T @ atoms)
    own = {f"motifs.{name}": np.ascontiguousarray(weight, np.float32) for name, weight in weights.items()}
    return Autoencoder(shape, autoencoder.weights | own)


def find_unlabelled(autoencoder: Autoencoder, train: Part, settings: DiscoverySettings, seed: int) -> Kinds:
    """A row belongs to the module whose motifs are strongest in it together."""
    part = train.sample(MOST_ROWS, seed)
    motifs = autoencoder.motif_codes(part.x)
    live = np.flatnonzero(motifs.getnnz(0) >= FEWEST_CASES)
    together = affinity(motifs[:, live])
    if settings.is_cofiring or settings.n_modules or not together.any():
        method = settings.method if settings.is_cofiring else "spectral"
        groups = communities(together, replace(settings, method=method), seed)
    else:
        groups = graph_communities(sparse.csr_matrix(together), RESOLUTION, seed)
    directions = [Direction(live[groups == group].tolist()) for group in np.unique(groups)]
    sizes = tally(strongest_direction(part.x, motifs, directions), len(directions))
    directions = [directions[at] for at in np.argsort(-sizes, kind="stable") if sizes[at] >= FEWEST_CASES]

    in_module = strongest_direction(part.x, motifs, directions) == np.arange(len(directions))[:, None]
    names, listed = names_in_words(part, sparse.csr_matrix(in_module, dtype=float)), []
    for number, (direction, own) in enumerate(zip(directions, in_module, strict=True)):
        push, beta = part.x[own].mean(0) - part.x.mean(0), column_means(motifs)[direction.motifs].tolist()
        leaning = "" if part.preprocessor.uncut else f"Leans toward {describe(part.preprocessor, push)}"
        name = (names and names[number]) or leaning or f"module {number}"
        listed.append(Kind(number, name, motifs=direction.motifs, share=own.mean(), beta=beta, push=push.tolist()))
    return Kinds(named_apart(listed), ByDirection(directions, numbers=list(range(len(listed)))), is_labelled=False)

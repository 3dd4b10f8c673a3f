"""Modules with no label: groups of motifs that fire together, as in the paper. They make no claim about any risk."""

from dataclasses import replace

import numpy as np
from scipy import sparse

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
from hhsae_lightning.model.autoencoder import Autoencoder

MOST_ROWS = 20_000
RESOLUTION = 2.0  # of the modularity. A row has so few motifs that the paper's fixed affinity would join none.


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

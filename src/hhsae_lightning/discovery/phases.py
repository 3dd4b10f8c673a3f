"""In a log, one kind can look different as it goes on: before and after the first report of a stolen card, say."""

import numpy as np
import pandas as pd

from hhsae_lightning.data.dataset import Part

SAME_EPISODES = 0.75  # of a phase's cases, whose episode also has the other phase
IN_ORDER = 0.8  # of the episodes with both, in which the same one comes first
FEWEST_EPISODES = 5


def join_phases(clusters: np.ndarray, cases: Part) -> np.ndarray:
    """Join the `clusters` (cases,) that follow each other within the same episodes. None of them is NONE.

    Two kinds that strike one entity at the same time have no order, and so stay apart.
    """
    table = cases.table
    if not table.entities or table.group is not None or table.time is None:
        return clusters
    times = pd.Series(pd.factorize(table.hidden[table.time].iloc[cases.rows], sort=True)[0])
    while True:
        by_cluster = times.groupby([cases.groups, clusters])
        sizes, middles = by_cluster.size().unstack(fill_value=0), by_cluster.median().unstack()  # (episodes, clusters)
        has, middle = (sizes > 0).to_numpy(float), middles.to_numpy()
        shared, together = sizes.to_numpy().T @ has / sizes.sum().to_numpy()[:, None], has.T @ has
        earlier = (middle[:, :, None] < middle[:, None]).sum(0)
        shared *= (np.maximum(earlier, earlier.T) >= IN_ORDER * together) & (together >= FEWEST_EPISODES)
        if shared.max() <= SAME_EPISODES:
            return clusters
        phase, other = sizes.columns[list(divmod(int(shared.argmax()), len(shared)))]
        clusters = np.where(clusters == phase, other, clusters)

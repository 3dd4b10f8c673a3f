"""Fewer rows that stand for the same table."""

from dataclasses import replace

import numpy as np

from hhsae_lightning.data.dataset import Part


def keep_cases(part: Part, most: int, seed: int) -> Part:
    """At most `most` rows. The rarer class may fill half of them, and the weights make up for the rows left out."""
    if len(part) <= most:
        return part
    random = np.random.default_rng(seed)
    rare, common = sorted((np.flatnonzero(part.y == label) for label in (1, 0)), key=len)
    n_rare = min(len(rare), most // 2)
    weights, kept = np.zeros(len(part.table.y)), []
    for rows, count in ((rare, n_rare), (common, most - n_rare)):
        chosen = random.choice(rows, count, replace=False)
        weights[part.rows[chosen]] = part.weights[chosen] * len(rows) / max(count, 1)
        kept.append(part.rows[chosen])
    return replace(part, table=replace(part.table, weights=weights), rows=np.sort(np.concatenate(kept)))

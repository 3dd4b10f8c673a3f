"""What a module's rows look like beside the background, and how its motifs are linked."""

import numpy as np
import pandas as pd

from hhsae_lightning.data.columns import FLAG, CategoryColumn
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.words import phrase
from hhsae_lightning.discovery.cofiring import Coded, affinity
from hhsae_lightning.discovery.kinds import NONE, Kinds


def typical_values(train: Part, member: np.ndarray, kinds: Kinds) -> pd.DataFrame:
    """Each mark's median or share among the module's training rows, and among the negatives."""
    preprocessor, lines = train.preprocessor, []
    for kind in kinds:
        sides = [train.select(rows).sample(20_000, 0) for rows in (member == kind.number, train.y == 0)]
        for feature in kind.marks:
            place, words = preprocessor.owners[feature], preprocessor.features[feature]
            column, means = preprocessor.columns[place], [side.x[:, feature].mean() for side in sides]
            said = phrase(preprocessor, feature, means[0] - means[1])
            if words.is_share:
                floor = train.x[:, feature].min()
                shares = [np.clip((mean - floor) / FLAG, 0, 1) for mean in means]
                values = [f"{share if said == words.high else 1 - share:.0%}" for share in shares]
            else:
                middle = pd.Series.mode if isinstance(column, CategoryColumn) else pd.Series.median
                values = [column.show(np.r_[middle(pd.Series(s.cells[:, place])), np.nan][:1])[0] for s in sides]
            lines.append((kind.number, column.name, said, "share" if words.is_share else "median", *values))
    return pd.DataFrame(lines, columns=["module", "column", "feature", "measure", "typical", "background"])


def affinity_graph(train: Coded, kinds: Kinds, most: int = 60) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Nodes (the modules' motifs, then the busiest others) and edges, over the cohort."""
    motifs = train.motifs[train.cohort]
    fired, home = motifs.getnnz(0), np.full(motifs.shape[1], NONE)
    for kind in kinds:
        home[kind.motifs] = kind.number
    shown = np.lexsort((-fired, home == NONE))[: min(most, np.count_nonzero(fired))]
    nodes = pd.DataFrame({"motif": shown, "module": home[shown], "share": fired[shown] / max(motifs.shape[0], 1)})
    weights = np.triu(affinity(motifs[:, shown]))
    first, second = np.nonzero(weights)
    return nodes, pd.DataFrame({"motif": shown[first], "other": shown[second], "affinity": weights[first, second]})

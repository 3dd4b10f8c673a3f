"""The paper's "invisible" positives, which only the motif probe finds, beside those that only it loses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.analysis.probes import Key, Probes
from hhsae_lightning.data.words import describe, strongest
from hhsae_lightning.discovery.profiles import TOP_ATOMS
from hhsae_lightning.fitted import Fitted

COUNTS = ["rule", "positives", "found", "lost"]
TABLE = ["motif", "atoms", "positives", "description"]


@dataclass(frozen=True)
class Invisible:
    counts: pd.DataFrame
    motifs: pd.DataFrame


def invisible_cohort(fitted: Fitted, probes: Probes) -> Invisible:
    """Counts under two rules, and Table 2 for the second: the strongest motif of each positive found."""
    keys = {name: Key(name, "linear", "train", "test") for name in ("context", "atoms", "motifs")}
    scores = {name: probes.scores[key] for name, key in keys.items() if key in probes.scores}
    if "motifs" not in scores:
        return Invisible(pd.DataFrame(columns=COUNTS), pd.DataFrame(columns=TABLE))
    train, test = probes.parts["train"], probes.parts["test"]
    even, others = special.logit(np.average(train.y, weights=train.weights)), test.y == 0
    rules = {
        "probability 0.5, classes balanced": dict.fromkeys(scores, even),
        "specificity 0.90": {
            name: np.quantile(score[others], 0.9, weights=test.weights[others], method="inverted_cdf")
            for name, score in scores.items()
        },
    }
    counts = []
    for rule, cuts in rules.items():
        flagged = {name: (score > cuts[name]) & (test.y == 1) for name, score in scores.items()}
        by_motifs = flagged.pop("motifs")
        by_others = np.any(list(flagged.values()), axis=0)
        found = by_motifs & ~by_others
        counts.append((rule, test.y.sum(), found.sum(), (by_others & ~by_motifs).sum()))

    motifs = fitted.encode(test.x[found]).motifs.toarray()
    lines = []
    for motif, rows in pd.Series(motifs.argmax(1)[motifs.any(1)]).value_counts().items():
        weights = fitted.motif_atoms[motif]
        atoms = " ".join(map(str, strongest(weights, TOP_ATOMS)))
        lines.append((motif, atoms, rows, describe(fitted.preprocessor, weights @ fitted.atom_directions)))
    return Invisible(pd.DataFrame(counts, columns=COUNTS), pd.DataFrame(lines, columns=TABLE))

"""Table 1: how much each tier knows about the label, beside plain baselines."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse, special
from sklearn.metrics import roc_auc_score

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.splits import FOLDS, folds_of
from hhsae_lightning.data.words import describe, strongest
from hhsae_lightning.discovery.profiles import TOP_ATOMS
from hhsae_lightning.evaluation.classifiers import CLASSIFIERS, Scorer
from hhsae_lightning.evaluation.metrics import Bootstrap, classification_metrics, interval
from hhsae_lightning.model.sizing import background_rank, principal_axes
from hhsae_lightning.model.tuned import AnyNetwork
from hhsae_lightning.paper.settings import ProbeSettings
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.progress import progress

KEYS = ["features", "probe", "fit_on", "evaluated_on"]
COLUMNS = [*KEYS, "auc", "auc_sd", "auprc", "gain", "gain_low", "gain_high", "auc_low", "auc_high", "gain_over"]
CONTRASTS = {
    "synergy_gain": ("context+atoms", "context"),
    "denoising_delta": ("denoised_atoms", "atoms"),
    "gain_over_raw": ("context+atoms", "raw"),
}
COUNTS = ["rule", "positives", "found", "lost"]
TABLE = ["motif", "atoms", "positives", "description"]


class Key(NamedTuple):
    features: str
    probe: str
    fit_on: str
    evaluated_on: str


@dataclass(frozen=True)
class Probes:
    tiers: pd.DataFrame
    contrasts: pd.DataFrame
    scores: dict[Key, np.ndarray]  # logits of the rows of `parts[key.evaluated_on]`
    parts: dict[str, Part]


def score_name(features: str, probe: str, fit_on: str) -> str:
    return f"{features}/{probe}/{fit_on}"


def feature_sets(network: AnyNetwork, x: np.ndarray, axes: np.ndarray, guided: np.ndarray | None) -> dict[str, Any]:
    """Every row of Table 1 that this network has. `axes` (rank, n_features) are the principal ones.

    Tuning passes on what boosters know, so the tiers are those of the autoencoder. Only the `guided` atoms are tuned.
    """
    context, atoms, motifs = network.autoencoder.encode(x)
    has_context, has_motifs = context.shape[1] > 0, motifs.shape[1] > 0

    def join(*blocks: Any) -> sparse.csr_matrix:
        return sparse.hstack([sparse.csr_matrix(block) for block in blocks], format="csr")

    sets = {
        "context": context if has_context else None,
        "atoms": atoms,
        "motifs": motifs if has_motifs else None,
        "context+atoms": join(context, atoms) if has_context else None,
        "atoms+motifs": join(atoms, motifs) if has_motifs else None,
        "denoised_atoms": network.autoencoder.denoised_atoms(motifs) if has_motifs else None,
        "guided_atoms": join(context, network.atom_codes(x)[:, guided]) if guided is not None and len(guided) else None,
        "all": join(context, atoms, motifs),
        "raw": x,
        "pca": x @ axes.T,
    }
    return {name: values for name, values in sets.items() if values is not None}


def has_both_classes(y: np.ndarray, folds: np.ndarray, count: int) -> bool:
    return all(len(set(y[folds == fold])) == 2 for fold in range(count))


def cross_validate(
    probe: str, x: Any, y: np.ndarray, folds: np.ndarray, seed: int, weights: np.ndarray | None = None
) -> np.ndarray:
    scores, extra = np.empty(len(y)), {"rounds": 100} if probe == "lightgbm" else {}
    for fold in range(FOLDS):
        held = folds == fold
        scores[held] = CLASSIFIERS[probe](Rows(x, y, weights).select(~held), None, seed, **extra)(x[held])
    return scores


def choose_parts(data: Dataset, most: int, seed: int) -> dict[str, Part]:
    """In a transfer, half of the validation rows tune the probes and the other half stand for the source."""
    parts = {name: part.keep_cases(most, seed) for name, part in data.parts.items()}
    halves = folds_of(parts["val"].y, parts["val"].groups, seed, 2)
    if data.table.holdout.is_transfer and has_both_classes(parts["val"].y, halves, 2):
        parts["val"], parts["source"] = (parts["val"].select(halves == half) for half in (0, 1))
    return {name: part for name, part in parts.items() if len(part)}


def probe_scores(
    sets: dict[str, dict[str, Any]], parts: dict[str, Part], settings: ProbeSettings, seed: int, raw: dict[str, Scorer]
) -> Iterator[tuple[Key, np.ndarray]]:
    folds = {name: folds_of(parts[name].y, parts[name].groups, seed) for name in ("test", "source") if name in parts}
    pairs = [(features, probe) for probe in settings.kinds for features in sets["train"]]
    for features, probe in progress("Probes", dict.fromkeys([*pairs, ("raw", "lightgbm")])):
        rows = {name: Rows(sets[name][features], part.y, part.weights) for name, part in parts.items()}
        if "train" in settings.fit_on:
            ready = raw.get(probe) if features == "raw" else None
            scorer = ready or CLASSIFIERS[probe](rows["train"], rows["val"], seed)
            yield from ((Key(features, probe, "train", name), scorer(rows[name].x)) for name in (*folds, "val"))
        for name in folds if "test_cv" in settings.fit_on else ():
            if has_both_classes(rows[name].y, folds[name], FOLDS):
                x, y, weights = rows[name].x, rows[name].y, rows[name].weights
                yield Key(features, probe, "test_cv", name), cross_validate(probe, x, y, folds[name], seed, weights)


def tabulate(scores: dict[Key, np.ndarray], parts: dict[str, Part], seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`auc_sd` is the spread over bootstrap draws of the evaluated rows."""
    keys = [key for key in scores if key.evaluated_on != "val"]
    parts = {key.evaluated_on: parts[key.evaluated_on] for key in keys}
    resampled = {name: Bootstrap(part.y, part.groups, seed, part.weights) for name, part in parts.items()}
    measured = {
        k: classification_metrics(parts[k.evaluated_on].y, scores[k], parts[k.evaluated_on].weights) for k in keys
    }
    auc = {key: metrics["auc"] for key, metrics in measured.items()}
    draws = {key: resampled[key.evaluated_on].auc(scores[key]) for key in keys}

    def difference(key: Key, base: Key) -> tuple[float, float, float]:
        return auc[key] - auc[base], *interval(draws[key] - draws[base])

    reference = "context" if any(key.features == "context" for key in keys) else "pca"
    tiers, contrasts = [], []
    for key in keys:
        base = key._replace(features=reference)
        base = base if base in auc else base._replace(probe=keys[0].probe)
        auprc = measured[key]["auprc"]
        spread, over = np.nanstd(draws[key]), f"{base.features} ({base.probe})"
        tiers.append([*key, auc[key], spread, auprc, *difference(key, base), *interval(draws[key]), over])
        for name, (features, other) in CONTRASTS.items():
            if key.features == features and (base := key._replace(features=other)) in auc:
                contrasts.append([name, *key[1:], *difference(key, base)])
    columns = ["contrast", *KEYS[1:], "value", "low", "high"]
    return pd.DataFrame(tiers, columns=COLUMNS), pd.DataFrame(contrasts, columns=columns)


def run_probes(
    network: AnyNetwork,
    data: Dataset,
    guided: np.ndarray | None,
    settings: ProbeSettings,
    seed: int,
    baselines: dict[str, Scorer] | None = None,
) -> Probes:
    """`guided` lists the atoms in the profiles of the modules' motifs.

    `baselines` are fitted on the raw features already. They are used if the probes would meet the same rows.
    """
    parts = choose_parts(data, settings.max_rows, seed)
    variances, axes = principal_axes(torch.from_numpy(parts["train"].x))
    rank = background_rank(variances)  # not the network's, which an ablation changes
    sets = {name: feature_sets(network, part.x, axes[:rank].numpy(), guided) for name, part in parts.items()}
    same_rows = all(len(parts[name]) == len(data.parts[name]) for name in ("train", "val"))
    scores = dict(probe_scores(sets, parts, settings, seed, baselines if baselines and same_rows else {}))
    return Probes(*tabulate(scores, parts, seed), scores, parts)


@dataclass(frozen=True)
class Invisible:
    counts: pd.DataFrame
    motifs: pd.DataFrame


def invisible_cohort(model: Model, probes: Probes) -> Invisible:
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

    autoencoder = model.network.autoencoder
    motifs = autoencoder.encode(test.x[found]).motifs.toarray()
    lines = []
    for motif, rows in pd.Series(motifs.argmax(1)[motifs.any(1)]).value_counts().items():
        weights = autoencoder.motif_atoms[motif]
        atoms = " ".join(map(str, strongest(weights, TOP_ATOMS)))
        lines.append((motif, atoms, rows, describe(model.preprocessor, weights @ autoencoder.atom_directions)))
    return Invisible(pd.DataFrame(counts, columns=COUNTS), pd.DataFrame(lines, columns=TABLE))


def probe_metrics(probes: Probes, probe: str, fit_on: str) -> dict[str, float]:
    """Those of the main probe."""

    def main_lines(table: pd.DataFrame) -> pd.DataFrame:
        return table[(table["probe"] == probe) & (table["fit_on"] == fit_on) & (table["evaluated_on"] == "test")]

    metrics: dict[str, float] = {}
    if "test" in probes.parts:
        for line in main_lines(probes.tiers).itertuples():
            metrics |= {f"test/auc/{line.features}": line.auc, f"test/auprc/{line.features}": line.auprc}
        metrics |= {f"test/{line.contrast}": line.value for line in main_lines(probes.contrasts).itertuples()}
    if (key := Key("all", probe, "train", "val")) in probes.scores:
        metrics["val/auc"] = roc_auc_score(
            probes.parts["val"].y, probes.scores[key], sample_weight=probes.parts["val"].weights
        )
    return metrics

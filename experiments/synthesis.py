"""The figures of docs/synthesis.md.

python -m experiments.synthesis relations   what is found, what sampled rows break, and the time that both take
python -m experiments.synthesis kinds       are rows sampled for a kind of the true kind that it stands for?
python -m experiments.synthesis gains       Table 3 at 1% prevalence: steered, screened and duplicates
python -m experiments.synthesis gains --generators paper smote class_weights ctgan tvae tabdiff

Finished parts are kept in outputs/benchmarks, and are not measured again.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import lightgbm
import numpy as np
import pandas as pd

from experiments.common import fit_default, gather, keep, show
from experiments.tables import KNOWN, load
from hhsae_lightning import TableDataModule
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.evaluation.metrics import classification_metrics
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.sample import sample_frames, steering
from hhsae_lightning.synthesis.baselines.benchmark import CLASSIFIERS, Judge, generator_class
from hhsae_lightning.synthesis.baselines.fidelity import measure_fidelity
from hhsae_lightning.synthesis.generators import ClassWeights
from hhsae_lightning.synthesis.relations import find_relations
from hhsae_lightning.synthesis.settings import Knobs, SynthesisSettings
from hhsae_lightning.synthesis.steering import Steering

NOISY = ["sepsis", "car_claims", "diabetes130"]
ROWS = 20_000
T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def sampled(source: Steering, rows: int, knobs: Knobs, seed: int) -> np.ndarray:
    return np.concatenate([cases.cells for cases in source.sample(rows, knobs, seed)])


def shuffled(part: Part, seed: int) -> Part:
    """The same rows, with each column shuffled on its own."""
    random, features = np.random.default_rng(seed), part.table.features
    apart = pd.DataFrame({name: values.array[random.permutation(len(values))] for name, values in features.items()})
    return replace(part, table=replace(part.table, features=apart))


def relation_line(name: str, data: Dataset, model: Model, seed: int) -> pd.DataFrame:
    """Rows are written in the user's columns and read back before they are checked."""
    source, preprocessor = steering(model, SynthesisSettings()), data.preprocessor
    frames, sampling = timed(lambda: list(sample_frames(model, source, ROWS, Knobs(), seed)))
    made = [preprocessor.read(pd.concat(frames), quiet=True)]
    made.append(sampled(steering(model, SynthesisSettings(), data.train.cells), ROWS, Knobs(), seed))
    given = data.train.sample(ROWS, seed).cells
    knobs = Knobs(next(iter(model.kinds.numbers), None), atoms={0: 1.0})
    moved = source.what_if(given, knobs, np.random.default_rng(seed))
    unkept = sampled(steering(model, SynthesisSettings(ignore=["all"])), 2000, Knobs(), seed)
    line = {
        "table": name,
        "columns": len(preprocessor.columns),
        "relations": len(model.blueprint.relations),
        "found when shuffled": len(find_relations(shuffled(data.train, seed), seed)),
        "broken rows": sum(source.keeper.broken(cells).sum() for cells in made),
        "broken what-ifs": (source.keeper.broken(moved) & ~source.keeper.broken(given)).sum(),
        "share broken if ignored": source.keeper.broken(unkept).mean(),
        "share of test rows broken": source.keeper.broken(data.test.cells).mean(),
        "seconds to find": timed(lambda: find_relations(data.train, seed))[1],
        "seconds to sample": sampling,
    }
    return pd.DataFrame([line])


def wide_line(seed: int, rows: int = 5000) -> pd.DataFrame:
    """SIMULATED: a label and 1,999 columns of correlated numbers, flags, counts and gaps, with three relations."""
    random = np.random.default_rng(seed)
    x = (random.normal(size=(rows, 8)) @ random.normal(size=(8, 2000)) + random.normal(0, 0.5, (rows, 2000))).round(2)
    x[:, 100:700], x[:, 700:900] = random.random((rows, 600)) < 0.01, random.poisson(1, (rows, 200))
    x[:, 900:1300][random.random((rows, 400)) < 0.1] = np.nan
    x[:, 1997] = x[:, 20] + random.exponential(1, rows).round(2)
    x[:, 1998], x[:, 1999] = (x[:, 7] * x[:, 1200]).round(2), x[:, 3] + x[:, 1000]
    frame = pd.DataFrame(x[:, 1:]).add_prefix("v").join(pd.Series(random.random(rows) < 0.1, name="label"))
    train = TableDataModule(frame=frame, label="label", val_share=0.1, test_share=0.1).setup().train
    found, seconds = timed(lambda: find_relations(train, seed))
    planted = {frozenset(places) for places in ((19, 1996), (6, 1199, 1997), (2, 999, 1998))}
    hits = len(planted & {frozenset(relation.places) for relation in found})
    return pd.DataFrame([{"rows": len(train), "relations": len(found), "planted, of 3": hits, "seconds": seconds}])


def kind_lines(name: str, seed: int) -> pd.DataFrame:
    """The judge is LightGBM on the true kinds of the training cases. A kind matches the commonest among its own."""
    data = load(name, seed)
    model, truth = fit_default(data, seed), data.table.hidden["kind"].to_numpy(object)
    train, test = (part.select(part.y == 1) for part in (data.train, data.test))
    judge = lightgbm.LGBMClassifier(n_estimators=60, min_child_samples=5, n_jobs=1, verbose=-1)
    judge.fit(train.x, truth[train.rows])
    learned, held = (model.kinds.assign_part(model.fitted, part) for part in (train, test))
    sources = {"sampled": None, "with carriers": data.train.cells}
    sources = {title: steering(model, SynthesisSettings(), carriers) for title, carriers in sources.items()}
    lines = []
    for kind in np.intersect1d(model.kinds.numbers, learned).tolist():
        match = pd.Series(truth[train.rows][learned == kind]).mode()[0]
        rows = {title: data.preprocessor.expand(sampled(s, 500, Knobs(kind), seed)) for title, s in sources.items()}
        rows["real held-out cases"] = test.x[held == kind]
        shares = {title: np.mean(judge.predict(x) == match) if len(x) else np.nan for title, x in rows.items()}
        lines.append({"table": name, "seed": seed, "kind": kind, "match": match} | shares)
    return pd.DataFrame(lines)


def gain_lines(name: str, seed: int, generators: list[str]) -> pd.DataFrame:
    """As Table 3 at the full dose, with one run of each classifier."""
    data = load(name, seed, prevalence=0.01, max_rows=40_000)
    model, settings, (train, val, test) = fit_default(data, seed), SynthesisSettings(), data.parts.values()
    judges = [Judge(classifier, train, val, test, None, 1, seed) for classifier in CLASSIFIERS]
    if seed == 0:
        keep("synthesis_relations", name, partial(relation_line, name, data, model, seed))

    def scores(added: np.ndarray | None, dose: float) -> dict[str, float]:
        return {j.classifier: classification_metrics(test.y, j.fit(added, dose, 0)(test.x))["auprc"] for j in judges}

    lines = [{"generator": "none"} | scores(None, 0.0)]
    for title in generators:
        generator = generator_class(title, settings)(train, steering(model, settings), settings, seed)
        generator.fit()
        cells = generator.sample(ROWS)
        added = None if isinstance(generator, ClassWeights) else data.preprocessor.expand(cells)
        lines.append({"generator": title} | scores(added, 1.0))
        if name in NOISY and len(cells) and title != "duplicates":
            lines[-1] |= measure_fidelity(cells, train, test.select(test.y == 1), seed)
    return pd.DataFrame(lines).assign(table=name, seed=seed)


def show_gains(lines: pd.DataFrame) -> None:
    """Per table, mean AUPRC over that with no added rows on the same splits; then the mean of the tables."""
    lines, classifiers = lines.drop_duplicates(["table", "seed", "generator"]), list(CLASSIFIERS)
    plain = lines[lines["generator"] == "none"]
    show("AUPRC with no added rows", plain.groupby("table")[classifiers].mean())
    paired = lines[lines["generator"] != "none"].merge(plain, on=["table", "seed"], suffixes=("", " plain"))
    means = paired.groupby(["generator", "table"]).mean(numeric_only=True)
    gains = pd.DataFrame({name: means[name] / means[f"{name} plain"] - 1 for name in classifiers})
    gains["all three"] = gains.mean(axis=1)
    show("Gain by table", gains, "+.1%")
    for title, names in (
        ("the noisy tables", NOISY),
        ("the known-kind tables", list(KNOWN)),
        ("all", [*NOISY, *KNOWN]),
    ):
        show(f"Gain on {title}", gains[gains.index.isin(names, "table")].groupby("generator").mean(), "+.1%")
    means["distance_ratio"] = means["closest_distance"] / means["closest_distance_real"]
    columns = ["column_shapes", "correlation_error", "detection_auc", "exact_copies", "distance_ratio"]
    show("Fidelity and privacy", means[columns].dropna(), ".2f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("study", choices=["relations", "kinds", "gains"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--generators", nargs="+", default=["steered", "screened", "duplicates"])
    options = parser.parse_args()
    if options.study == "kinds":
        for seed in range(options.seeds):
            for name in KNOWN:
                keep("synthesis_kinds", f"{name}-{seed}", partial(kind_lines, name, seed))
        shares = gather("synthesis_kinds").drop(columns=["seed", "kind", "match"]).groupby("table").mean()
        show("Share given the matching true kind", pd.concat([shares, shares.mean().to_frame("mean").T]), ".1%")
    else:
        for seed in range(options.seeds if options.study == "gains" else 1):
            for name in (*NOISY, *KNOWN):
                part = f"{name}-{seed}-{options.generators[0]}"
                keep("synthesis_gains", part, partial(gain_lines, name, seed, options.generators))
    if options.study == "gains":
        show_gains(gather("synthesis_gains"))
    if options.study == "relations":
        keep("synthesis_wide", "wide", partial(wide_line, 0))
        show("Relations", gather("synthesis_relations").set_index("table"))
        show("2,000 SIMULATED columns", gather("synthesis_wide"))

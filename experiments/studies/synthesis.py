"""The figures of docs/results.md.

python -m experiments.studies.synthesis gains       what the rows that are added for training do to a classifier
python -m experiments.studies.synthesis peers       the same for SMOTE, CTGAN, TVAE and TabDiff, and their realism
python -m experiments.studies.synthesis realism     can the rows of task=sample be told from real cases?
python -m experiments.studies.synthesis kinds       are rows sampled for a kind of the true kind that it stands for?
python -m experiments.studies.synthesis relations   what is found, what sampled rows break, and the time that both take

Models and finished parts are kept in outputs/benchmarks, and are not measured again.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from experiments.common import gather, keep, saved_model, show
from experiments.tables import DATA, KNOWN, TABLES
from hhsae_lightning import TableDataModule
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.synthesis.baselines.benchmark import COMPARED_ROWS, generator_class, measure_fidelity
from hhsae_lightning.synthesis.choosing import (
    CLASS_WEIGHTS,
    CLASSIFIERS,
    NOTHING,
    ROWS_PER_CASE,
    Added,
    Mixer,
    Trials,
    fit_with,
    learner_of,
    mixes_for,
)
from hhsae_lightning.synthesis.relations import find_relations
from hhsae_lightning.synthesis.sample import sample_frames, steering
from hhsae_lightning.synthesis.settings import Knobs, SynthesisSettings
from hhsae_lightning.synthesis.steering import Steering

NOISY = ["sepsis", "car_claims", "diabetes130"]
CLEAR = [*KNOWN, "intrusions"]  # `plant` has fewer than 30 training cases at this prevalence
PREVALENCE, MOST_ROWS, TEST_ROWS = 0.01, 20_000, 20_000
ROWS = 5000
T = TypeVar("T")


def load(name: str, seed: int, **changes: object) -> Dataset:
    known = {"path": str(DATA / f"known_kinds/{name}.csv.gz"), "label": "label", "drop": ["kind"]}
    return TableDataModule(TableSettings(name=name, **TABLES.get(name, known) | changes), seed).prepare()


def rare(name: str, seed: int) -> tuple[Dataset, Model]:
    data = load(name, seed, prevalence=PREVALENCE, max_rows=MOST_ROWS)
    return data, saved_model(f"{name}-rare", data, seed)


class Exam:
    """Tests on every row of the whole table that is no training or validation row, and shares no group with one.

    That includes the cases that were thinned out, weighted down to the prevalence. A split's own are 10 to 40.
    """

    def __init__(self, name: str, data: Dataset, seed: int) -> None:
        table = load(name, seed).table
        whole = Part(table, np.arange(len(table.y)), data.preprocessor)
        is_seen = np.isin(whole.places, np.r_[data.train.places, data.val.places])
        self.test = whole.select(np.flatnonzero(~np.isin(whole.groups, whole.groups[is_seen]))).sample(TEST_ROWS, seed)
        odds = PREVALENCE / (1 - PREVALENCE) / (self.test.y.sum() / (1 - self.test.y).sum())
        self.weights, self.own, self.seed = np.where(self.test.y, odds, 1), data.test, seed
        self.train = replace(data.train.arrays(), cells=data.train.cells)

    def auprc(self, classifier: str, added: Added) -> dict[str, float]:
        score = fit_with(classifier, self.train, added, self.seed)
        return {
            "auprc": average_precision_score(self.test.y, score(self.test.x), sample_weight=self.weights),
            "own_auprc": average_precision_score(self.own.y, score(self.own.x)),
        }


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


def relation_line(name: str, seed: int) -> pd.DataFrame:
    """Rows are written in the user's columns and read back before they are checked."""
    data, model = rare(name, seed)
    source, preprocessor = steering(model, SynthesisSettings()), data.preprocessor
    frames, sampling = timed(lambda: list(sample_frames(model, source, ROWS, Knobs(), seed)))
    made = [preprocessor.read(pd.concat(frames))]
    made.append(sampled(steering(model, SynthesisSettings(), data.train.cells), ROWS, Knobs(), seed))
    given = data.train.sample(ROWS, seed).cells
    knobs = Knobs(next(iter(model.kinds.numbers), None), atoms={0: 1.0})
    moved = source.what_if(given, knobs, np.random.default_rng(seed))
    unkept = sampled(steering(model, SynthesisSettings(ignore=["all"])), 2000, Knobs(), seed)
    line = {
        "table": name,
        "columns": len(preprocessor.columns),
        "relations": len(model.sampler.relations),
        "found when shuffled": len(find_relations(shuffled(data.train, seed), seed)),
        "broken rows": sum(source.keeper.broken(cells).sum() for cells in made),
        "broken what-ifs": (source.keeper.broken(moved) & ~source.keeper.broken(given)).sum(),
        "share broken if ignored": source.keeper.broken(unkept).mean(),
        "share of test rows broken": source.keeper.broken(data.test.cells).mean(),
        "seconds to find": timed(lambda: find_relations(data.train, seed))[1],
        "seconds to sample": sampling,
    }
    return pd.DataFrame([line])


def wide_line(seed: int, rows: int = 2500) -> pd.DataFrame:
    """SIMULATED: a label and 1,999 columns of correlated numbers, flags, counts and gaps, with three relations."""
    random = np.random.default_rng(seed)
    x = (random.normal(size=(rows, 8)) @ random.normal(size=(8, 2000)) + random.normal(0, 0.5, (rows, 2000))).round(2)
    x[:, 100:700], x[:, 700:900] = random.random((rows, 600)) < 0.01, random.poisson(1, (rows, 200))
    x[:, 900:1300][random.random((rows, 400)) < 0.1] = np.nan
    x[:, 1997] = x[:, 20] + random.exponential(1, rows).round(2)
    x[:, 1998], x[:, 1999] = (x[:, 7] * x[:, 1200]).round(2), x[:, 3] + x[:, 1000]
    frame = pd.DataFrame(x[:, 1:]).add_prefix("v").join(pd.Series(random.random(rows) < 0.1, name="label"))
    train = TableDataModule(frame=frame, label="label", val_share=0.1, test_share=0.1).prepare().train
    found, seconds = timed(lambda: find_relations(train, seed))
    planted = {frozenset(places) for places in ((19, 1996), (6, 1199, 1997), (2, 999, 1998))}
    hits = len(planted & {frozenset(relation.places) for relation in found})
    return pd.DataFrame([{"rows": len(train), "relations": len(found), "planted, of 3": hits, "seconds": seconds}])


def kind_lines(name: str, seed: int) -> pd.DataFrame:
    """The judge is LightGBM on the true kinds of the training cases. A kind matches the commonest among its own."""
    data = load(name, seed)
    model, truth = saved_model(name, data, seed), data.table.hidden["kind"].to_numpy(object)
    train, test = (part.select(part.y == 1) for part in (data.train, data.test))
    judge = lightgbm.LGBMClassifier(n_estimators=60, min_child_samples=5, n_jobs=1, verbose=-1)
    judge.fit(train.x, truth[train.rows])
    learned, held = (model.assign_part(part) for part in (train, test))
    made = sources(model, data.train)
    lines = []
    for kind in np.intersect1d(model.kinds.numbers, learned).tolist():
        match = pd.Series(truth[train.rows][learned == kind]).mode()[0]
        rows = {title: data.preprocessor.expand(sampled(s, 500, Knobs(kind), seed)) for title, s in made.items()}
        rows["real held-out cases"] = test.x[held == kind]
        shares = {title: np.mean(judge.predict(x) == match) if len(x) else np.nan for title, x in rows.items()}
        lines.append({"table": name, "seed": seed, "kind": kind, "match": match} | shares)
    return pd.DataFrame(lines)


def gain_lines(name: str, seed: int) -> pd.DataFrame:
    """As the chosen dose of Table 3, with one run of each classifier."""
    (data, model), settings, lines = rare(name, seed), SynthesisSettings(), []
    exam = Exam(name, data, seed)
    mixer = Mixer(steering(model, settings), exam.train, seed)
    trials = Trials.of(mixer, {classifier: learner_of(classifier, seed) for classifier in CLASSIFIERS})
    tested = cache(lambda classifier, mix, rows: exam.auprc(classifier, mixer.draw(mix, rows)))
    for classifier in CLASSIFIERS:
        options = {
            "sampler": ([classifier], mixes_for(True)),
            "sampler, no classifier given": (settings.classifiers, mixes_for(True)),
            "sampler, no repeats": ([classifier], mixes_for(False)),
        } | {mix: ([classifier], [mix]) for mix in ("steered", "duplicates", CLASS_WEIGHTS)}
        for generator, (panel, mixes) in options.items():
            choice = trials.choose(panel, mixes, settings.rows)
            line = {"generator": generator, "classifier": classifier, "mix": choice.mix, "rows": choice.rows}
            plain = {f"plain_{key}": value for key, value in tested(classifier, NOTHING, 0).items()}
            lines.append(line | {"seen_gain": choice.gain} | tested(classifier, choice.mix, choice.rows) | plain)
    return pd.DataFrame(lines).assign(table=name, seed=seed, cases=data.train.y.sum())


def peer_lines(name: str, seed: int, generator: str, budget: float) -> pd.DataFrame:
    """At the largest dose that the sampler tries."""
    (data, model), settings = rare(name, seed), SynthesisSettings(budget_seconds=budget)
    exam, source = Exam(name, data, seed), steering(model, settings)
    maker = generator_class(generator, settings)(data.train, source, settings, seed)
    seconds = timed(maker.fit)[1]
    cells = maker.sample(ROWS_PER_CASE * int(data.train.y.sum()))
    added, lines = Added(cells, data.preprocessor.expand(cells), np.full(len(cells), -1)), []
    plain = gather("synthesis_gains").query("table == @name and seed == @seed").groupby("classifier")["plain_auprc"]
    for classifier, before in plain.first().items():
        lines.append({"classifier": classifier, "plain_auprc": before} | exam.auprc(classifier, added))
    facts = {"generator": generator, "table": name, "seed": seed, "rows": len(cells), "fit_seconds": seconds}
    return pd.DataFrame(lines).assign(**facts, **fidelity(cells, data, source, seed) if len(cells) else {})


def fidelity(cells: np.ndarray, data: Dataset, source: Steering, seed: int) -> dict[str, float]:
    found = measure_fidelity(cells, data.train, data.test.select(data.test.y == 1), seed)
    found["distance_ratio"] = found.pop("closest_distance") / found.pop("closest_distance_real")
    return found | {"broken_relations": source.full_keeper.broken(cells).mean()}


def sources(model: Model, train: Part) -> dict[str, Steering]:
    settings = SynthesisSettings()
    return {"sampled": steering(model, settings), "with carriers": steering(model, settings, train.cells, train.y)}


def realism_lines(name: str, seed: int) -> pd.DataFrame:
    data, model = rare(name, seed)
    return pd.DataFrame(
        {"table": name, "source": title} | fidelity(sampled(source, COMPARED_ROWS, Knobs(), seed), data, source, seed)
        for title, source in sources(model, data.train).items()
    )


def gains_of(lines: pd.DataFrame, figure: str = "auprc") -> pd.DataFrame:
    """Per table: mean AUPRC over that with no added rows on the same splits. A column for each classifier."""
    means = lines.groupby(["generator", "table", "classifier"], sort=False)[[figure, f"plain_{figure}"]].mean()
    return (means[figure] / means[f"plain_{figure}"] - 1).unstack()[list(CLASSIFIERS)]


def show_gains(lines: pd.DataFrame, figure: str = "auprc") -> None:
    gains = gains_of(lines, figure)
    sort = np.where(gains.index.isin(NOISY, "table"), "noisy", "clear")
    table = gains.groupby(["generator", sort]).mean().unstack().swaplevel(axis=1)
    table.columns = [f"{sort}: {classifier}" for sort, classifier in table.columns]
    table = table.sort_index(axis=1).assign(all=gains.mean(axis=1).groupby("generator").mean())
    show(f"Change in {figure}, as the mean of the tables", table, "+.1%")


def show_choices(lines: pd.DataFrame) -> None:
    ours = lines[lines["generator"] == "sampler"]
    show("AUPRC with no added rows", ours.pivot_table("plain_auprc", "table", "classifier"))
    show("Change by table", gains_of(lines).loc[["sampler", "duplicates"]], "+.0%")
    by_split = pd.DataFrame({seed: gains_of(part).mean(axis=1) for seed, part in lines.groupby("seed")})
    show("Mean change by split", by_split.groupby("generator").mean(), "+.1%")
    show("Mixes chosen", pd.crosstab(ours["classifier"], ours["mix"]))
    by_sort = ours.groupby(["classifier", np.where(ours["table"].isin(NOISY), "noisy", "clear")])
    show("Change seen in cross-validation", by_sort["seen_gain"].mean().unstack(), "+.0%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("study", choices=["gains", "peers", "realism", "kinds", "relations"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--generators", nargs="+", default=["steered", "paper", "smote", "ctgan", "tvae", "tabdiff"])
    parser.add_argument("--budget", type=float, default=SynthesisSettings.budget_seconds)
    options = parser.parse_args()
    study, everything = f"synthesis_{options.study}", [*NOISY, *CLEAR]
    measures = {"gains": gain_lines, "realism": realism_lines, "kinds": kind_lines, "relations": relation_line}
    for seed in options.seeds[:1] if options.study == "relations" else options.seeds:
        for name in options.tables or {"realism": NOISY, "kinds": list(KNOWN)}.get(options.study, everything):
            if options.study != "peers":
                keep(study, f"{name}-{seed}", partial(measures[options.study], name, seed))
            for generator in options.generators if options.study == "peers" else ():
                keep(study, f"{name}-{seed}-{generator}", partial(peer_lines, name, seed, generator, options.budget))
    lines = gather(study)
    realism = ["column_shapes", "detection_auc", "exact_copies", "distance_ratio", "broken_relations"]
    if options.study == "gains":
        show_gains(lines)
        show_gains(lines, "own_auprc")
        show_choices(lines)
    elif options.study == "peers":
        show_gains(lines)
        noisy = lines[lines["table"].isin(NOISY)]
        show("On the noisy tables", noisy.groupby("generator")[["rows", "fit_seconds", *realism]].mean(), ".2f")
    elif options.study == "realism":
        show("By table", lines.groupby(["source", "table"])[realism].mean())
        show("In all", lines.groupby("source")[realism].mean())
    elif options.study == "kinds":
        shares = lines.drop(columns=["seed", "kind", "match"]).groupby("table").mean()
        show("Share given the matching true kind", pd.concat([shares, shares.mean().to_frame("mean").T]), ".1%")
    else:
        keep("synthesis_wide", "wide", partial(wide_line, 0))
        show("Relations", lines.set_index("table"))
        show("2,000 SIMULATED columns", gather("synthesis_wide"))

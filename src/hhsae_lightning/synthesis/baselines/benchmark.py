"""Table 3: do a generator's rows help a classifier find real test positives?"""

import pkgutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.words import leading_features
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.classifiers import Scorer, fit_lightgbm, fit_linear
from hhsae_lightning.evaluation.intervals import Bootstrap, interval
from hhsae_lightning.evaluation.metrics import classification_metrics
from hhsae_lightning.synthesis.baselines.fidelity import COMPARED_ROWS, distributions, measure_fidelity
from hhsae_lightning.synthesis.generators import ClassWeights, Generator
from hhsae_lightning.synthesis.settings import SynthesisSettings
from hhsae_lightning.synthesis.steering import Steering

DOSES = (0.0, 0.01, 0.1, 1.0)  # shares of `synthesis.rows`
METRICS = ["auc", "auprc", "recall_at_90", "best_f1"]
COLUMNS = ["generator", "classifier", "dose", "rows", *(name + end for name in METRICS for end in ("", "_sd"))]
COLUMNS += ["delta_auprc", "delta_low", "delta_high", "delta_relative"]
# The same fixed settings for every generator. `lightgbm` has the library's defaults, with fewer bins for speed,
# and a share of the columns per tree, so that its runs differ.
CLASSIFIERS: dict[str, Callable[[Rows, np.ndarray, int], Scorer]] = {
    "logistic": lambda rows, weights, seed: fit_linear(rows, None, c=0.1, weights=weights),
    "lightgbm": lambda rows, weights, seed: fit_lightgbm(rows, None, seed, 100, weights, learning_rate=0.1, max_bin=63),
    "lightgbm_regularised": lambda rows, weights, seed: fit_lightgbm(
        rows, None, seed, 100, weights, num_leaves=15, lambda_l2=5.0, max_bin=63
    ),
}


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame
    fidelity: pd.DataFrame
    distributions: pd.DataFrame


def generator_class(name: str, settings: SynthesisSettings) -> type[Generator]:
    try:
        found = pkgutil.resolve_name(settings.classes[name])
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"synthesis.classes.{name}={settings.classes[name]} cannot be imported: {error}") from error
    found.check()
    return found


@dataclass
class Judge:
    """Trains one classifier on real rows plus added ones."""

    classifier: str
    train: Part
    val: Part
    test: Part
    resampled: Bootstrap
    runs: int
    seed: int

    def fit(self, added: np.ndarray | None, dose: float, run: int) -> Scorer:
        """`added` (rows, n_features) is resampled in every run but the first. None means class weights."""
        x, y, weights = self.train.x, self.train.y, self.train.weights.astype(float)
        if added is None:
            weights[y == 1] *= 1 + dose * (weights[y == 0].sum() / weights[y == 1].sum() - 1)
        elif count := round(dose * len(added)):
            rows = np.random.default_rng([self.seed, run]).choice(len(added), count, replace=run > 0)
            x = np.r_[x, added[rows]]
            y = np.r_[y, np.ones(count)]
            weights = np.r_[weights, np.ones(count)]
        return CLASSIFIERS[self.classifier](Rows(x, y), weights, self.seed + run)

    def trial(self, added: np.ndarray | None, dose: float, first: Scorer) -> tuple[pd.DataFrame, np.ndarray]:
        """Each run's test metrics, and the bootstrap draws of their mean AUPRC."""
        scorers = [first, *(self.fit(added, dose, run) for run in range(1, self.runs))]
        scores = [scorer(self.test.x) for scorer in scorers]
        draws = np.mean([self.resampled.auprc(score) for score in scores], axis=0)
        return pd.DataFrame(classification_metrics(self.test.y, score, self.test.weights) for score in scores), draws

    @cached_property
    def plain(self) -> Scorer:
        return self.fit(None, 0.0, 0)

    @cached_property
    def baseline(self) -> tuple[pd.DataFrame, np.ndarray]:
        return self.trial(None, 0.0, self.plain)

    def line(self, name: str, dose: str, rows: int, trial: tuple[pd.DataFrame, np.ndarray]) -> list[object]:
        (runs, draws), (base, base_draws) = trial, self.baseline
        gain = runs["auprc"].mean() - base["auprc"].mean()
        summary = [value for metric in METRICS for value in (runs[metric].mean(), runs[metric].std(ddof=0))]
        return [
            name,
            self.classifier,
            dose,
            rows,
            *summary,
            gain,
            *interval(draws - base_draws),
            gain / base["auprc"].mean(),
        ]

    def lines(self, name: str, added: np.ndarray | None) -> Iterator[list[object]]:
        """At the full dose, and at the one that does best on validation rows."""
        first = {dose: self.fit(added, dose, 0) if dose else self.plain for dose in DOSES}
        precision = partial(average_precision_score, self.val.y, sample_weight=self.val.weights)
        chosen = max(DOSES, key=lambda dose: precision(first[dose](self.val.x)))
        trials = {dose: self.trial(added, dose, first[dose]) if dose else self.baseline for dose in {1.0, chosen}}
        for label, dose in (("fixed", 1.0), ("chosen", chosen)):
            yield self.line(name, label, 0 if added is None else round(dose * len(added)), trials[dose])


def compare_generators(
    steering: Steering, data: Dataset, settings: SynthesisSettings, seed: int, accelerator: str = "cpu"
) -> Comparison:
    train, val, test = (part.sample(settings.max_rows, seed) for part in data.parts.values())
    if not len(test):
        return Comparison(
            pd.DataFrame(columns=COLUMNS), pd.DataFrame(columns=["generator"]), pd.DataFrame(columns=["column"])
        )
    real = test.select(test.y == 1).sample(COMPARED_ROWS, seed)
    resampled = Bootstrap(test.y, test.groups, seed, test.weights)
    judges = [Judge(name, train, val, test, resampled, settings.runs, seed) for name in settings.classifiers]
    lines = [judge.line("none", "fixed", 0, judge.baseline) for judge in judges]
    fidelity, samples = [], {"real test positives": real.cells}
    for name in settings.generators:
        generator = generator_class(name, settings)(train, steering, settings, seed)
        generator.accelerator, start = accelerator, time.perf_counter()
        generator.fit()
        fitted = time.perf_counter()
        cells = generator.sample(settings.rows)
        record = {"generator": name, "rows": len(cells), "fit_seconds": fitted - start}
        record["sample_seconds"] = time.perf_counter() - fitted
        if len(cells):
            samples[name] = cells
            record |= measure_fidelity(cells, train, real, seed)
            record["broken_relations"] = float(steering.full_keeper.broken(cells).mean())
        fidelity.append(record)
        added = None if isinstance(generator, ClassWeights) else data.preprocessor.expand(cells)
        lines += [line for judge in judges for line in judge.lines(name, added)]
    telling = leading_features(data.preprocessor, train.x[train.y == 1].mean(0), 6)
    shown = distributions(train, samples, data.preprocessor.owners[telling].tolist())
    return Comparison(pd.DataFrame(lines, columns=COLUMNS), pd.DataFrame(fidelity), shown)

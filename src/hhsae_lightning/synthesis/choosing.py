"""What to add to a training set, if anything: the mix and the number of rows, by cross-validation."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.splits import folds_of
from hhsae_lightning.evaluation.classifiers import Scorer, fit_lightgbm, fit_linear
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.risk.teacher import USUAL_VOTES, fit_members, logits_of
from hhsae_lightning.synthesis.mixes import Added, Mixer

NOTHING = "nothing"
FOLDS, FEWEST_HELD = 3, 3  # a fold holds out at least so many rows of each class
MOST_OTHERS, MOST_CASES, MOST_ADDED = 30_000, 3000, 30_000  # the rows that the folds work with
ROWS_PER_CASE, SMALL_DOSE = 50, 0.1
MARGIN = 0.05  # of merit, by which an unusual mix or the small dose must win, since the folds are noisy
LOSS_WEIGHT = 3.0  # among several classifiers, one's loss counts this many times another's gain
# The same fixed settings for every generator. `lightgbm` has the library's defaults, with fewer bins for speed,
# and a share of the columns per tree, so that its runs differ.
CLASSIFIERS: dict[str, Callable[[Rows, np.ndarray, int], Scorer]] = {
    "logistic": lambda rows, weights, seed: fit_linear(rows, None, c=0.1, weights=weights),
    "lightgbm": lambda rows, weights, seed: fit_lightgbm(rows, None, seed, 100, weights, learning_rate=0.1, max_bin=63),
    "lightgbm_regularised": lambda rows, weights, seed: fit_lightgbm(
        rows, None, seed, 100, weights, num_leaves=15, lambda_l2=5.0, max_bin=63
    ),
}
LINEAR_CLASSIFIERS = ("logistic",)
Learner = Callable[[Rows, Added, Rows], np.ndarray]  # trains on real and added rows, and scores the held-out ones


def fit_with(classifier: str, train: Rows, added: Added, seed: int) -> Scorer:
    return CLASSIFIERS[classifier](*added.after(train), seed)


def learner_of(classifier: str, seed: int) -> Learner:
    return lambda train, added, held: fit_with(classifier, train, added, seed)(held.x)


@dataclass(frozen=True)
class Fold:
    train: Rows
    held: Rows
    draw: Callable[[str, int], Added]  # from a mix and a number of rows; it has not seen the held-out rows

    def precisions(self, learner: Learner, mix: str, rows: int) -> np.ndarray:
        """The precision at the score of each held-out case -> (cases,). Their mean is the AUPRC."""
        scores, held = learner(self.train, self.draw(mix, rows), self.held), self.held
        order = np.argsort(-scores)
        last = np.searchsorted(-scores[order], -scores[held.cases], "right") - 1  # of the rows that tie with each
        return (np.cumsum((held.weights * held.y)[order]) / np.cumsum(held.weights[order]))[last]


def thinned(real: Rows, seed: int) -> Rows:
    """At most MOST_OTHERS and MOST_CASES rows, whose weights make up for the rest."""
    random, counts = np.random.default_rng(seed), np.bincount(real.y, minlength=2)
    shares = (np.array([MOST_OTHERS, MOST_CASES]) / counts).clip(max=1)[real.y]
    return replace(real, weights=real.weights / shares).select(random.random(len(real)) < shares)


def fold_of(mixer: Mixer, train: Rows, held: Rows) -> Fold:
    """The network's risk and the kinds' spreads have seen the held-out cases, and would flatter the made rows.

    So a fold takes its risk from a teacher of its own, and mixes each kind's rows without moving others there.
    """
    train = replace(train, weights=train.weights / train.weights[train.cases].mean())  # as an added row weighs 1
    members = fit_members(train, None, mixer.seed)
    risk = mixer.source.risk and (lambda x: logits_of(members, x) @ USUAL_VOTES)
    source = replace(mixer.source, risk=risk, settings=replace(mixer.source.settings, moved_share=0.0))
    return Fold(train, held, replace(mixer, source=source, real=train).draw)


@dataclass(frozen=True)
class Choice:
    """What was chosen to add, and what cross-validation showed."""

    mix: str  # or "nothing"
    rows: int
    gain: float  # the relative change in AUPRC, as the mean of the classifiers; NaN if the cases were too few to tell
    tried: pd.DataFrame = field(repr=False, compare=False)  # `mix`, `rows`, `classifier`, `auprc` and `gain`

    def __str__(self) -> str:
        if self.mix == NOTHING:
            return "Added no rows, since none helped in cross-validation."
        added = f"Added {self.rows:,} rows of the mix {self.mix!r}."
        if np.isnan(self.gain):
            return f"{added} The cases were too few to test whether they help."
        return f"{added} In cross-validation they changed the AUPRC by {self.gain:+.0%}."


@dataclass(frozen=True)
class Trials:
    """Trains classifiers on the folds, and remembers how they did."""

    folds: list[Fold]
    cases: int  # in the whole training set. A fold adds as many rows for each of its own
    learners: Mapping[str, Learner]
    linear: Collection[str] = LINEAR_CLASSIFIERS  # the names of the learners that are linear models
    found: dict[tuple[str, str, int], np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, mixer: Mixer, learners: Mapping[str, Learner]) -> "Trials":
        """On folds of the mixer's real rows; on none, if those have too few cases."""
        real = thinned(mixer.real, mixer.seed)
        held = folds_of(real.y, real.groups, mixer.seed, FOLDS) == np.arange(FOLDS)[:, None]
        is_enough = min(real.select(rows).rare_count for rows in held) >= FEWEST_HELD
        folds = [fold_of(mixer, real.select(~rows), real.select(rows)) for rows in held if is_enough]
        return cls(folds, int(mixer.real.y.sum()), learners)

    def precisions(self, classifier: str, mix: str, rows: int) -> np.ndarray:
        if (key := (classifier, mix, rows)) not in self.found:
            doses = [min(round(rows * fold.train.y.sum() / self.cases), MOST_ADDED) for fold in self.folds]
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                self.found[key] = np.concatenate(
                    [f.precisions(self.learners[classifier], mix, d) for f, d in zip(self.folds, doses, strict=True)]
                )
        return self.found[key]

    def mean(self, by_case: np.ndarray) -> float:
        return float(np.average(by_case, weights=np.concatenate([f.held.weights[f.held.cases] for f in self.folds])))

    def merit(self, classifier: str, mix: str, rows: int) -> float:
        """Like the relative gain in AUPRC, but a lucky case or two at the very top cannot decide it."""
        plain, tried = self.precisions(classifier, NOTHING, 0), self.precisions(classifier, mix, rows)
        gain = self.mean(np.log((tried + self.mean(plain)) / (plain + self.mean(plain))))
        return gain * (LOSS_WEIGHT if gain < 0 else 1)

    def choose(self, classifiers: Sequence[str], mixes: Sequence[str], rows: int, is_fixed: bool = False) -> Choice:
        """The best of `mixes` for all `classifiers` together. Unless `is_fixed`, `rows` is only the most to add."""
        rows = rows if is_fixed else min(rows, ROWS_PER_CASE * self.cases)
        columns = ["mix", "rows", "classifier", "auprc", "gain"]
        if not self.folds:
            return Choice(mixes[0], rows, np.nan, pd.DataFrame(columns=columns))

        def merit(option: tuple[str, int]) -> float:
            return float(np.mean([self.merit(name, *option) for name in classifiers]))

        usual = {"linear" if name in self.linear else "blended" for name in classifiers}
        options = [(mix, rows) for mix in mixes]
        chosen = max(options, key=lambda one: merit(one) + MARGIN * (usual == {one[0]} and merit(one) > 0))
        if not is_fixed:
            options.append(fewer := (chosen[0], round(SMALL_DOSE * rows)))
            chosen = fewer if merit(fewer) > merit(chosen) + MARGIN else chosen
            chosen = chosen if merit(chosen) > 0 else (NOTHING, 0)
        lines = []
        for option in [(NOTHING, 0), *options]:
            for name in classifiers:
                plain, auprc = (self.mean(self.precisions(name, *one)) for one in ((NOTHING, 0), option))
                lines.append((*option, name, auprc, auprc / plain - 1))
        gain = np.mean([line[-1] for line in lines if line[:2] == chosen])
        return Choice(*chosen, float(gain), pd.DataFrame(lines, columns=columns))

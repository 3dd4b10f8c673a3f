import warnings
from collections.abc import Iterator
from functools import partial
from numbers import Integral, Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from imblearn.over_sampling.base import BaseOverSampler
from imblearn.utils import check_target_type
from sklearn.base import clone
from sklearn.utils import Tags

from hhsae_lightning.data.columns import CategoryColumn
from hhsae_lightning.data.people import FEWEST_IDS, PERSON_ID, names_person, personal_levels, snake_case
from hhsae_lightning.data.preprocessor import PLAIN
from hhsae_lightning.data.rows import Rows, row_hashes
from hhsae_lightning.data.splits import listed
from hhsae_lightning.errors import UserError, check_choice
from hhsae_lightning.estimators.inputs import as_frame
from hhsae_lightning.estimators.transformer import HHSAE
from hhsae_lightning.reading.cells import as_pandas, holds_lists
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.synthesis.choosing import CLASSIFIERS, Added, Choice, Learner, Mixer, Trials, learner_of, mixes_for
from hhsae_lightning.synthesis.relations.lookups import Lookup
from hhsae_lightning.synthesis.sample import cast, joined, like, with_unused
from hhsae_lightning.synthesis.settings import Knobs
from hhsae_lightning.synthesis.steering import Steering
from hhsae_lightning.text.finding import is_free_text

FEWEST_LENDERS = 20
CHECKED_ROWS = 200
SCORING = ("decision_function", "predict_proba")


class HHSAESampler(BaseOverSampler):
    """Adds the cases that help a classifier to a training set, for imbalanced-learn's `Pipeline`.

    Cross-validation inside the given rows chooses between synthetic cases, repeats of real ones, and nothing.

    Parameters
    ----------
    sampling_strategy : float, str or dict
        How many rows to add. With "auto" that is chosen, and may be none. Any other value is as in imbalanced-learn,
        and is met exactly: "not majority" makes the classes even.
    estimator : HHSAE, optional
        The unfitted model to steer, for its settings. It is given a risk score if it has none.
    module, intensity : optional
        As in `HHSAE.sample`. With either, every added row is synthetic and steered.
    classifier : scikit-learn classifier or str, optional
        The one to choose for, which must take rows as `X` has them; or "logistic", "lightgbm" or
        "lightgbm_regularised". By default the choice has to suit both of the first two.
    repeats : bool
        Whether an added row may repeat a real case.
    random_state : int, optional

    Attributes
    ----------
    choices_ : dict
        For each class that could grow: the chosen `mix` and `rows`, the relative `gain` in AUPRC that was seen, and
        the table of all that was `tried`. Printing a choice says it in a sentence.
    estimators_ : dict
        The fitted `HHSAE` of each such class.
    """

    _parameter_constraints = {  # noqa: RUF012
        **BaseOverSampler._parameter_constraints,
        "estimator": [HHSAE, None],
        "module": [Integral, None],
        "intensity": [Real, None],
        "classifier": "no_validation",
        "repeats": ["boolean"],
    }

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        estimator: HHSAE | None = None,
        module: int | None = None,
        intensity: float | None = None,
        classifier: Any = None,
        repeats: bool = True,
        random_state: Any = None,
    ) -> None:
        super().__init__(sampling_strategy=sampling_strategy)
        self.estimator = estimator
        self.module = module
        self.intensity = intensity
        self.classifier = classifier
        self.repeats = repeats
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.sparse = False
        return tags

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The rows of `X` and then the added ones, with their labels. A frame of any library comes back as one."""
        if isinstance(X, pd.DataFrame) or (frame := as_pandas(X)) is None:
            return super().fit_resample(X, y)
        rows, labels = super().fit_resample(frame, np.asarray(y))
        table = pa.Table.from_pandas(rows, preserve_index=False)
        if isinstance(X, pa.Table):
            return table.cast(X.schema), labels
        return nw.from_arrow(table, backend=nw.from_native(X).implementation).to_native(), labels

    def _check_X_y(self, X: Any, y: Any, accept_sparse: Any = None) -> tuple[pd.DataFrame, np.ndarray, bool]:
        y, one_hot = check_target_type(y, indicate_one_vs_all=True)
        self._columns = X.columns if isinstance(X, pd.DataFrame) else None
        return as_frame(self, X, reset=True), y, one_hot

    def _fit_resample(self, X: pd.DataFrame, y: np.ndarray) -> tuple[Any, np.ndarray]:
        """One model per class that is to grow."""
        if self.classifier is not None:
            self._check_classifier(X, y)
        resampled, labels, self.estimators_, self.choices_ = X.reset_index(drop=True), [y], {}, {}
        for positive, rows in self.sampling_strategy_.items():
            if rows:
                model = self.estimators_[positive] = self._model(X, positive).fit(X, y)
                cells, knobs = model._cells(X), Knobs(self.module, self.intensity)
                real = Rows(model.model_.preprocessor.expand(cells), (y == positive).astype(int), cells=cells)
                mixer = Mixer(model._steering(), real, model._seed(), knobs)
                with warnings.catch_warnings(action="ignore", category=DataWarning):  # the fit has given them
                    units = model._table(X, y, None, None, None).units
                choice = self.choices_[positive] = self._choose(mixer, X, int(rows), units)
                if model.verbose:
                    print(choice)
                resampled = with_rows(resampled, mixer, X, real, mixer.draw(choice.mix, choice.rows))
                labels.append(np.full(choice.rows, positive, y.dtype))
                self.sampling_strategy_[positive] = choice.rows
        return self._as_given(resampled), np.concatenate(labels)

    def _check_classifier(self, X: pd.DataFrame, y: np.ndarray) -> None:
        """On a few rows of each class, so that a mistake shows early."""
        if not hasattr(self.classifier, "fit"):
            check_choice("classifier, unless it is an estimator,", self.classifier, CLASSIFIERS)
            return
        if not any(hasattr(self.classifier, name) for name in SCORING):
            raise UserError("The classifier must rank rows: it needs predict_proba or decision_function.")
        few = pd.Series(y).groupby(y).head(CHECKED_ROWS).index
        try:
            clone(self.classifier).fit(self._as_given(X.iloc[few]), (y[few] == y[0]).astype(int))
        except (TypeError, ValueError) as error:
            raise UserError(
                f"The classifier cannot be fitted on rows as X has them: {error}\nPass it in a pipeline with its "
                "encoding, or name the built-in one that is most like it: logistic or lightgbm."
            ) from error

    def _as_given(self, frame: pd.DataFrame) -> Any:
        return frame.to_numpy() if self._columns is None else frame.set_axis(self._columns, axis=1)

    def _model(self, X: pd.DataFrame, positive: Any) -> HHSAE:
        model = HHSAE() if self.estimator is None else clone(self.estimator)
        if model.history:
            raise UserError("A synthetic row has no place in a log. Resample the rows of with_history().")
        if model.text or model.encoder or any(holds_lists(column) for _, column in X.items()):
            raise UserError("Sampling cannot carry vectors or words. Leave out text, encoder and any vectors.")
        if notes := [name for name, column in X.items() if is_free_text(column)]:  # new rows borrow real ones
            model.set_params(categorical=[*listed(model.categorical), *notes])
        seed = model.random_state if self.random_state is None else self.random_state
        return model.set_params(positive=positive, risk=model.risk or {}, random_state=seed)

    def _choose(self, mixer: Mixer, X: pd.DataFrame, rows: int, units: np.ndarray) -> Choice:
        """Rows that share a number in `units` (rows,), as by an id or as copies, are held out together."""
        settings = mixer.source.settings
        mixer.source.check(mixer.knobs)
        if hasattr(self.classifier, "fit"):
            learners: dict[str, Learner] = {type(self.classifier).__name__: partial(self._held_out_scores, mixer, X)}
        else:
            learners = {name: learner_of(name, mixer.seed) for name in listed(self.classifier or settings.classifiers)}
        is_asked_for = mixer.knobs != Knobs() or settings.recipe == "paper"
        mixes = ["steered"] if is_asked_for else mixes_for(self.repeats and settings.repeats)
        trials = Trials.of(mixer, learners, units)
        return trials.choose(list(learners), mixes, rows, is_fixed=self.sampling_strategy != "auto")

    def _held_out_scores(self, mixer: Mixer, X: pd.DataFrame, train: Rows, added: Added, held: Rows) -> np.ndarray:
        """Of the user's classifier. Each row is a group of its own, so `groups` are places in `X`."""
        given = X.iloc[train.groups].reset_index(drop=True)
        rows = self._as_given(with_rows(given, mixer, given, train, added))
        fitted = clone(self.classifier).fit(rows, np.r_[train.y, np.ones(len(added), int)])
        score = next(getattr(fitted, name) for name in SCORING if hasattr(fitted, name))
        return np.asarray(score(self._as_given(X.iloc[held.groups]))).reshape(len(held), -1)[:, -1]


def with_rows(start: pd.DataFrame, mixer: Mixer, X: pd.DataFrame, real: Rows, added: Added) -> pd.DataFrame:
    """`start`, and then `added` in the types of `X`, whose rows are `real`."""
    if not len(added):
        return start
    new = zip(start.items(), new_columns(mixer, X, real, added), strict=True)
    return pd.DataFrame({name: joined(column, made) for (name, column), made in new})


def new_columns(mixer: Mixer, X: pd.DataFrame, real: Rows, added: Added) -> Iterator[pd.Series]:
    """Later steps must not be able to tell an added row by its types. A repeat lends all its cells from `X`."""
    source, random = mixer.source, np.random.default_rng(mixer.seed)
    for place, (column, (_, given)) in enumerate(zip(source.preprocessor.columns, X.items(), strict=True)):
        cells, lenders = with_unused(column, added.cells[:, place], random), added.origins.copy()
        is_id = not column.features and PERSON_ID.fullmatch(snake_case(column.name)) and given.nunique() >= FEWEST_IDS
        if isinstance(column, CategoryColumn) and (is_id or names_person(given)):
            yield stand_ins(given, lenders, random)
            continue
        if isinstance(column, CategoryColumn) and (new := (cells == len(column.levels)) & (lenders < 0)).any():
            # An invented code or note would give the row away, so it borrows a real one that the model does not know.
            unknown = column.read(given, PLAIN) == len(column.levels)
            if given.dtype.kind in "OU":
                unknown[unknown] = ~personal_levels(column.name, given[unknown].tolist())
            unknown = unknown & real.cases if (unknown & real.cases).sum() >= FEWEST_LENDERS else unknown
            wanted, offered = (fixed_by(source, place, some) for some in (added.cells[new], real.cells))
            lenders[new] = choose_lenders(wanted, offered, unknown, random)
        both = joined(given, like(column, cells[lenders < 0], given)) if (lenders < 0).any() else given
        yield both.take(np.where(lenders < 0, len(given) + np.cumsum(lenders < 0) - 1, lenders))


def stand_ins(given: pd.Series, origins: np.ndarray, random: np.random.Generator) -> pd.Series:
    """For a column that names people: a repeat keeps its own cell, and a synthetic row gets nobody's -> (rows,)."""
    real = given.dropna()
    if isinstance(real.iloc[0], Real):  # within the range, or a classifier could tell the added rows by it
        made = pd.Series(random.uniform(min(real), max(real), len(origins)).round())
        made = made.mask(made.isin(real), float(max(real)) + 1 + made.index)
    else:
        made = pd.Series([f"synthetic-{number + 1}" for number in range(len(origins))])
    if isinstance(given.dtype, pd.CategoricalDtype):
        given = given.cat.add_categories(pd.Index(made.unique()).difference(given.cat.categories))
    both = joined(given, cast(made, given.dtype))
    return both.take(np.where(origins < 0, len(given) + made.index, origins))


def fixed_by(source: Steering, key: int, cells: np.ndarray) -> np.ndarray:
    """A hash (rows,) of all that the column `key` fixes. Rows that share it can swap their keys."""
    own = [one for one in source.keeper.relations if isinstance(one, Lookup) and one.places[0] == key]
    fixed = [one.fixed(cells[:, one.places[1]], one.pick(source.preprocessor.columns)).clip(-1e38) for one in own]
    return row_hashes(np.stack([np.zeros(len(cells)), *fixed], 1))


def choose_lenders(
    wanted: np.ndarray, offered: np.ndarray, able: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """For each of `wanted` (rows,), the place of an equal one among the `able` of `offered`; or -1."""
    lenders = np.full(len(wanted), -1)
    for value in np.intersect1d(wanted, offered[able]):
        lenders[wanted == value] = random.choice(np.flatnonzero(able & (offered == value)), (wanted == value).sum())
    return lenders

"""What the estimators share: their parameters, and fitting, saving and loading a model."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.validation import validate_data

from hhsae_lightning.analysis.settings import ReportSettings, RunSettings
from hhsae_lightning.data.dataset import Dataset, short_log_warning
from hhsae_lightning.data.labelled import label_rows, set_aside, with_arguments, with_exact_names, with_types
from hhsae_lightning.data.screening import with_copies_together, with_runs_together, without_ids
from hhsae_lightning.data.settings import DataSettings, TableSettings
from hhsae_lightning.data.splits import Split, listed, places_of
from hhsae_lightning.data.table import Table
from hhsae_lightning.data.vector_table import vector_table
from hhsae_lightning.decisions.costs import CostSettings
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.errors import UserError, check_choice
from hhsae_lightning.estimators.inputs import as_frame, as_labels, as_settings, as_stored, is_embedding
from hhsae_lightning.estimators.notebook import run_of_fit
from hhsae_lightning.estimators.uses import Uses
from hhsae_lightning.logs.making import start_history
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.files import Batch, find_column
from hhsae_lightning.reading.labels import NO_LABEL
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.storage import models
from hhsae_lightning.synthesis.settings import SynthesisSettings
from hhsae_lightning.text.encoder import use_accelerator
from hhsae_lightning.text.vectors import VectorFile

if TYPE_CHECKING:
    from hhsae_lightning.data.module import DataModule
    from hhsae_lightning.model.module import HHSAEModule

GROUPS, KINDS = "groups (of fit)", "kinds (of fit)"  # hidden columns, named so that no user's column is
HISTORY = ("entities", "windows", "tracked", "time", "label_delay", "tables", "time_zone")  # the first three are lists


def with_stand_ins(table: Table, columns: list[str]) -> Table:
    """The model keeps X's columns, in their order. One that was left out gets a level for each row, so is unused."""
    for place, name in enumerate(columns):
        if name not in table.features:
            table.features.insert(place, name, pd.Categorical(range(len(table.y))))
            for note in (note for note in table.notes if note.startswith(f"Column {name!r}")):
                warnings.warn(DataWarning(note, name), stacklevel=4)
    return table


class Base(Uses):
    """
    Parameters
    ----------
    model, discovery, risk, synthesis : dict, optional
        Changes to the command line's settings of the same name, such as ``model={"n_atoms": 512}``.
    categorical : list of str, optional
        Columns that hold codes, though they look like numbers.
    text : list of str, optional
        Columns of free text, besides those that are found to be.
    encoder : str, optional
        Adds the meaning of the text: a model of sentence-transformers, by its name on the hub or its folder.
    history : dict, optional
        For a log: its ``time``, and any of ``entities``, ``windows``, ``label_delay``, ``tracked``, ``tables`` and
        ``time_zone``, as in the command line's ``data``. The latest rows are then the ones held out.
    protected : list of str, optional
        Columns that are never a feature. The report gives the errors in each of their groups.
    costs : dict, optional
        ``miss`` and ``alarm``, each a number or a column. They choose the threshold on validation rows.
    threshold : float, optional
        The risk from which a row is flagged, if you set it yourself.
    positive : optional
        The rare class. By default 1, true or yes; or else the rarer of the two. A list makes several classes cases,
        whose names the kinds then get.
    expected_share : float, optional
        The share of cases among all rows, where `y` is mostly NaN. Without it, the risk then only ranks.
    val_share : float
        The share of rows held out to validate and calibrate the risk score.
    accelerator : "auto", "cpu" or "gpu"
        Where to train. The first takes a CUDA GPU if there is one.
    verbose : bool
        Show the progress of the long stages.
    random_state : int, optional
        The seed. With None, each fit and each sample differs.
    """

    _learns_risk: ClassVar[bool] = True

    def __init__(
        self,
        *,
        model: dict[str, Any] | None = None,
        discovery: dict[str, Any] | None = None,
        risk: dict[str, Any] | None = None,
        synthesis: dict[str, Any] | None = None,
        categorical: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        encoder: str | PathLike[str] | None = None,
        history: dict[str, Any] | None = None,
        protected: Sequence[str] | None = None,
        costs: dict[str, Any] | None = None,
        threshold: float | None = None,
        positive: Any = None,
        expected_share: float | None = None,
        val_share: float = DataSettings.val_share,
        accelerator: str = TrainerSettings.accelerator,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.model, self.discovery, self.risk, self.synthesis = model, discovery, risk, synthesis
        self.categorical, self.positive, self.val_share = categorical, positive, val_share
        self.accelerator, self.verbose, self.random_state = accelerator, verbose, random_state
        self.text, self.encoder, self.history = text, encoder, history
        self.protected, self.costs, self.threshold = protected, costs, threshold
        self.expected_share = expected_share

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.target_tags.required = True
        return tags

    def _recipe(self, seed: int) -> RunSettings:
        return RunSettings(
            seed,
            ["discovery", "risk"] if self._learns_risk or self.risk is not None else ["discovery"],
            model=ModelSettings.from_keys(self.model or {}),
            trainer=TrainerSettings(self.accelerator, progress_bar=self.verbose),
            discovery=as_settings(DiscoverySettings, "discovery", self.discovery),
            risk=as_settings(RiskSettings, "risk", self.risk),
            synthesis=as_settings(SynthesisSettings, "synthesis", self.synthesis),
            report=ReportSettings(rows=False),
            costs=as_settings(CostSettings, "costs", self.costs),
            threshold=self.threshold,
        )

    def _skips(self, y: Any) -> bool:
        """Whether there is no label, and this estimator can do without one."""
        return y is None and not self._learns_risk

    def _table(self, X: Any, y: Any, groups: Any, sample_weight: Any, kinds: Any) -> Table:
        if self._skips(y) and groups is None and sample_weight is None and is_embedding(X):
            validate_data(self, X, skip_check_array=True)
            self._classes = np.array([0, 1])
            return vector_table("the array", VectorFile(X))
        frame = as_frame(self, X, reset=True)
        unlabelled = np.zeros(len(frame), np.int64), np.array([0, 1]), NO_LABEL
        labels, self._classes, label = unlabelled if self._skips(y) else as_labels(frame, y, self.positive)
        check_consistent_length(frame, groups, kinds)
        if sample_weight is not None:
            weights = np.full(len(labels), sample_weight) if np.isscalar(sample_weight) else sample_weight
            sample_weight = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
            if sample_weight.shape != labels.shape or (sample_weight < 0).any():
                raise UserError(f"sample_weight needs a number for each of the {len(labels):,} rows, none negative.")
            if set(labels[sample_weight > 0] == 1) != set(labels == 1):
                raise UserError("sample_weight is zero for a whole class. Rows of two classes are needed.")
        named: dict[str, Any] = {"encoder": self.encoder and str(self.encoder)}
        for key in ("categorical", "text", "protected"):
            named[key] = [find_column(frame.columns, name, key) for name in listed(getattr(self, key))]
        own = {} if groups is None else {GROUPS: np.asarray(groups)}
        own |= {} if kinds is None else {KINDS: np.asarray(kinds, dtype=object)}
        for key in self.history or {}:
            check_choice("A key of `history`", key, HISTORY)
        log: dict = {key: listed(v) if key in HISTORY[:3] else v for key, v in (self.history or {}).items()}
        group = None if groups is None else GROUPS
        settings = TableSettings(
            group=group, val_share=self.val_share, test_share=0, expected_share=self.expected_share, **named, **log
        )
        frame, settings = with_arguments(frame.assign(**own), settings, labels, None, sample_weight)
        started = start_history([Batch(frame)], replace(settings, drop=list(own)))
        [batch] = started.batches
        settings = with_exact_names(settings, list(batch.rows.columns))
        table = label_rows(batch.rows, settings, NO_LABEL if label is NO_LABEL else None)
        aside = set_aside(replace(settings, protected=[]), started.history)
        columns = [name for name in table.features if name not in (*aside, *own)]
        table = without_ids(with_types(started.noted_in(table), settings, own), settings.categorical)
        table = with_runs_together(with_copies_together(table))
        if label.rule:  # the classes name the kinds
            names = np.where(table.y == 1, np.ravel(y).astype(str)[table.source.places], np.array(None))
            table = replace(table, labelling=replace(table.labelling, names=names))
        return replace(with_stand_ins(table, columns), label=label)

    def _split(self, table: Table, recipe: RunSettings) -> Dataset:
        if recipe.discovery.examples is not None:
            table = table.hiding(recipe.discovery.examples, "discovery.examples")
        rows = np.arange(len(table.y))
        for doubt in (*table.warnings, *short_log_warning(table, rows)):
            warnings.warn(DataWarning(doubt), stacklevel=3)
        held = places_of(table, rows, np.random.default_rng(recipe.seed)) >= 1 - self.val_share
        held &= set(table.y[~held]) == set(table.y)  # or else training would lose a class
        held &= not table.labelling.is_partial  # such labels can validate nothing
        split = Split(np.flatnonzero(~held), np.flatnonzero(held), np.arange(0))
        return Dataset.prepare(table, split, recipe.model.one_hot, recipe.model.missing_flags, recipe.risk.ordered)

    def _run(self, data: Dataset, recipe: RunSettings, module: "HHSAEModule | None" = None) -> Model:
        from hhsae_lightning.analysis.run import run  # Lightning is slow to import, and scoring has no use for it

        keep = recipe.discovery.keep
        found = run(data, recipe, module, None if keep is None else models.load(Path(keep)))
        self._fit_run = found.model.kinds, run_of_fit(found, recipe)
        return found.model

    def _stored_params(self, seed: int, model: Model) -> dict[str, Any]:
        params = self.get_params() | {"random_state": None if self.random_state is None else seed}
        if self.positive is not None and not model.label.rule:
            params["positive"] = model.label.positive
        if model.history and model.history.related:  # a frame among them is the user's rows
            params["history"] = (self.history or {}) | {"tables": {t.name: t.source for t in model.history.related}}
        return as_stored(params)

    def fit(self, X: Any, y: Any, groups: Any = None, *, sample_weight: Any = None, kinds: Any = None) -> Self:
        """Fit on `X`, a data frame as it is or an array, and return the estimator. The others have a value per row.

        `y` is NaN where it is not known. If few rows have a label, the others are the background to learn from.
        Rows that share a value of `groups` are held out together. A row stands for `sample_weight` rows.
        `kinds` is your own name for the kind of a few cases, and None for all other rows.
        """
        recipe = self._recipe(self._seed())
        if kinds is not None and pd.notna(np.asarray(kinds, object)).any():
            recipe = replace(recipe, discovery=replace(recipe.discovery, examples=KINDS))
        model = self._run(self._split(self._table(X, y, groups, sample_weight, kinds), recipe), recipe)
        params, named = self._stored_params(recipe.seed, model), hasattr(self, "feature_names_in_")
        array = {"width": X.shape[1]} if model.preprocessor.uncut and isinstance(X, np.ndarray) else {}
        self.model_ = replace(
            model, estimator={"params": params, "classes": self._classes.tolist(), "named": named} | array
        )
        return self

    @classmethod
    def from_lightning(cls, module: "HHSAEModule", data: "DataModule", **params: Any) -> Self:
        """Run the later stages on a network that you trained on `data`, and return a fitted estimator.

        `params` are the estimator's own. The `module` is copied, and left as it is.
        """
        from hhsae_lightning.pipeline.training import dataset_behind

        estimator = cls(**params)
        use_accelerator(estimator.accelerator)
        dataset = dataset_behind(module, data)
        seed = module.seed if estimator.random_state is None else estimator._seed()
        recipe = replace(estimator._recipe(seed), model=module.settings)
        model = estimator._run(dataset, recipe, module)
        fitted = cls._around(replace(model, estimator={"params": estimator._stored_params(seed, model)}))
        fitted._fit_run = estimator._fit_run
        return fitted

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the folder that `load` and the command line read."""
        models.save(self._model(), Path(folder).expanduser())

    @classmethod
    def load(cls, folder: str | PathLike[str], allow_import: bool = False) -> Self:
        """Return the estimator in a model folder, whether `save` or the command line wrote it.

        A model with an activation or a network of your own names its class, which is imported only with `allow_import`.
        """
        return cls._around(models.load(Path(folder), allow_import))

    @classmethod
    def _around(cls, model: Model) -> Self:
        loaded, names = cls(), model.preprocessor.names
        loaded.set_params(**{k: v for k, v in model.estimator.get("params", {}).items() if k in loaded.get_params()})
        loaded.model_, loaded.n_features_in_ = model, model.estimator.get("width", len(names))
        if model.estimator.get("named", True):
            loaded.feature_names_in_ = np.array(names, dtype=object)
        loaded._classes = np.array(model.estimator.get("classes", [0, 1]))
        return loaded

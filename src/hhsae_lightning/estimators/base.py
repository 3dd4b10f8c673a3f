"""What the three estimators share: their parameters, fitting, and explaining rows."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.notices import DataWarning
from hhsae_lightning.data.reading import find_column
from hhsae_lightning.data.settings import DataSettings
from hhsae_lightning.data.splits import Split, stratified_places
from hhsae_lightning.data.table import Table
from hhsae_lightning.discovery.edits import Edits
from hhsae_lightning.discovery.evidence import chain
from hhsae_lightning.discovery.kinds import Kinds, summarize
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.estimators.inputs import as_frame, as_labels, as_settings
from hhsae_lightning.export.files import export_model
from hhsae_lightning.fitted import Codes
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.pipeline.budget import mark_budget
from hhsae_lightning.pipeline.check import Check, check_frame
from hhsae_lightning.pipeline.labelled import frame_part
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.recipe import Recipe, ReportSettings
from hhsae_lightning.pipeline.review import review
from hhsae_lightning.pipeline.sample import sample_frames, steering, what_if
from hhsae_lightning.pipeline.score import score_cells
from hhsae_lightning.risk.drift import Census, measure_drift
from hhsae_lightning.risk.reasons import contributions
from hhsae_lightning.risk.score import RiskScore
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.storage import models
from hhsae_lightning.synthesis.settings import Knobs, SynthesisSettings
from hhsae_lightning.synthesis.steering import Steering

if TYPE_CHECKING:
    from hhsae_lightning.data.module import DataModule
    from hhsae_lightning.model.module import HHSAEModule
    from hhsae_lightning.model.training import Trained

BATCH_ROWS = 20_000
GROUPS, KINDS = "groups (of fit)", "kinds (of fit)"  # hidden columns, named so that no user's column is


class Base(BaseEstimator):
    """
    Parameters
    ----------
    model, discovery, risk, synthesis : dict, optional
        Changes to the command line's settings of the same name, such as ``model={"n_atoms": 512}``.
    categorical : list of str, optional
        Columns that hold codes, though they look like numbers.
    positive : optional
        The rare class. By default 1, true or yes; or else the rarer of the two.
    val_share : float
        The share of rows held out to guide and calibrate the risk score.
    accelerator : "auto", "cpu" or "gpu"
    verbose : bool
        Show a progress bar.
    random_state : int, optional
    """

    _learns_risk: ClassVar[bool] = True
    model_: Model

    def __init__(
        self,
        *,
        model: dict[str, Any] | None = None,
        discovery: dict[str, Any] | None = None,
        risk: dict[str, Any] | None = None,
        synthesis: dict[str, Any] | None = None,
        categorical: Sequence[str] | None = None,
        positive: Any = None,
        val_share: float = DataSettings.val_share,
        accelerator: str = TrainerSettings.accelerator,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.model, self.discovery, self.risk, self.synthesis = model, discovery, risk, synthesis
        self.categorical, self.positive, self.val_share = categorical, positive, val_share
        self.accelerator, self.verbose, self.random_state = accelerator, verbose, random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.target_tags.required = True
        return tags

    def _seed(self, given: Any = None) -> int:
        state = self.random_state if given is None else given
        return int(state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31 - 1))

    def _recipe(self, seed: int) -> Recipe:
        return Recipe(
            seed,
            ["discovery", "risk"] if self._learns_risk or self.risk is not None else ["discovery"],
            model=as_settings(ModelSettings, "model", self.model),
            trainer=TrainerSettings(self.accelerator, progress_bar=self.verbose),
            discovery=as_settings(DiscoverySettings, "discovery", self.discovery),
            risk=as_settings(RiskSettings, "risk", self.risk),
            synthesis=as_settings(SynthesisSettings, "synthesis", self.synthesis),
            report=ReportSettings(rows=False),
        )

    def _table(self, X: Any, y: Any, groups: Any, sample_weight: Any, kinds: Any) -> Table:
        frame = as_frame(self, X, reset=True).reset_index(drop=True)
        labels, self._classes, label = as_labels(frame, y, self.positive)
        check_consistent_length(frame, groups, kinds)
        categorical = [find_column(frame.columns, name, "categorical") for name in self.categorical or ()]
        reading = DataSettings(categorical=categorical, val_share=self.val_share, test_share=0)
        hidden = pd.DataFrame({GROUPS: frame.index if groups is None else np.asarray(groups)})
        if kinds is not None:
            hidden[KINDS] = np.asarray(kinds, dtype=object)
        weights = (
            None if sample_weight is None else _check_sample_weight(sample_weight, labels, ensure_non_negative=True)
        )
        table = replace(Table.from_cells("table", frame, labels, label, hidden, reading), group=GROUPS, weights=weights)
        if weights is not None:
            table = table.take(np.flatnonzero(weights))
            if len(set(table.y)) < 2:
                raise UserError("sample_weight is zero for a whole class. Rows of two classes are needed.")
        return table

    def _split(self, table: Table, recipe: Recipe) -> Dataset:
        if recipe.discovery.examples is not None:
            table = table.hiding(recipe.discovery.examples, "discovery.examples")
        for doubt in table.warnings:
            warnings.warn(DataWarning(doubt), stacklevel=3)
        held = stratified_places(table.y, table.groups(), np.random.default_rng(recipe.seed)) >= 1 - self.val_share
        held &= len(set(table.y[~held])) == 2  # or else training would lose a class
        split = Split(np.flatnonzero(~held), np.flatnonzero(held), np.arange(0))
        return Dataset.prepare(table, split, recipe.model.one_hot, recipe.model.missing_flags)

    def _run(self, data: Dataset, recipe: Recipe, trained: "Trained | None" = None) -> Model:
        from hhsae_lightning.pipeline.fit import fit  # Lightning is slow to import, and scoring has no use for it

        keep = recipe.discovery.keep
        return fit(data, recipe, trained, earlier=None if keep is None else models.load(Path(keep))).model

    def _stored_params(self, seed: int, model: Model) -> dict[str, Any]:
        params = self.get_params() | {"random_state": seed}
        if self.positive is not None:
            params["positive"] = model.label.positive
        if self.discovery and self.discovery.get("keep") is not None:
            params["discovery"] = self.discovery | {"keep": str(self.discovery["keep"])}
        return params

    def fit(self, X: Any, y: Any, groups: Any = None, *, sample_weight: Any = None, kinds: Any = None) -> Self:
        """`X` is a data frame as it is, or an array. The others have a value per row.

        Rows that share a value of `groups` are held out together. A row stands for `sample_weight` rows.
        `kinds` is your own name for the kind of a few cases, and None for all other rows.
        """
        recipe = self._recipe(self._seed())
        if kinds is not None:
            recipe = replace(recipe, discovery=replace(recipe.discovery, examples=KINDS))
        model = self._run(self._split(self._table(X, y, groups, sample_weight, kinds), recipe), recipe)
        params, named = self._stored_params(recipe.seed, model), hasattr(self, "feature_names_in_")
        self.model_ = replace(model, estimator={"params": params, "classes": self._classes.tolist(), "named": named})
        return self

    @classmethod
    def from_lightning(cls, module: "HHSAEModule", data: "DataModule", **params: Any) -> Self:
        """Run the later stages on a network that you trained on `data`. `params` are the estimator's own."""
        from hhsae_lightning.pipeline.training import from_module

        estimator = cls(**params)
        dataset, trained = from_module(module, data)
        seed = module.seed if estimator.random_state is None else estimator._seed()
        recipe = replace(estimator._recipe(seed), model=module.settings)
        model = estimator._run(dataset, recipe, trained)
        return cls._around(replace(model, estimator={"params": estimator._stored_params(seed, model)}))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the folder that `load` and the command line read."""
        models.save(self._model(), Path(folder).expanduser())

    @classmethod
    def load(cls, folder: str | PathLike[str], allow_import: bool = False) -> Self:
        """Open a model folder, whether `save` or the command line wrote it.

        A model with an activation of your own names its class, which is imported only with `allow_import`.
        """
        return cls._around(models.load(Path(folder), allow_import))

    @classmethod
    def _around(cls, model: Model) -> Self:
        loaded, names = cls(), [column.name for column in model.fitted.preprocessor.columns]
        loaded.set_params(**{k: v for k, v in model.estimator.get("params", {}).items() if k in loaded.get_params()})
        loaded.model_, loaded.n_features_in_ = model, len(names)
        if model.estimator.get("named", True):
            loaded.feature_names_in_ = np.array(names, dtype=object)
        loaded._classes = np.array(model.estimator.get("classes", [0, 1]))
        return loaded

    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _risk(self) -> RiskScore:
        if (score := self._model().risk) is None:
            raise UserError(
                "This model has no risk score. Fit HHSAEClassifier or HHSAE(risk={}), or run the risk stage."
            )
        return score

    def _cells(self, X: Any) -> np.ndarray:
        return self._model().fitted.preprocessor.read(as_frame(self, X, reset=False))

    def _features(self, X: Any) -> np.ndarray:
        return self._model().fitted.preprocessor.expand(self._cells(X))

    def _by_batch(self, X: Any, lines: Callable[[np.ndarray], pd.DataFrame]) -> pd.DataFrame:
        """Join tables whose `row` column counts from the start of each batch."""
        cells = self._cells(X)
        starts = range(0, max(len(cells), 1), BATCH_ROWS)
        parts = [(start, lines(cells[start : start + BATCH_ROWS])) for start in starts]
        return pd.concat([part.assign(row=part["row"] + start) for start, part in parts], ignore_index=True)

    @property
    def modules_(self) -> pd.DataFrame:
        """The kinds of the rare event, largest first, with the columns of a run's `modules` table."""
        return summarize(self._model().fitted, self.model_.kinds or Kinds())

    @property
    def relations_(self) -> pd.DataFrame:
        """What holds in every training row, and so is kept in every sampled one."""
        if (blueprint := self._model().blueprint) is None:
            raise UserError("This model was saved without the discovery stage, which finds the relations.")
        return blueprint.table(self.model_.fitted.preprocessor)

    def encode(self, X: Any) -> Codes:
        """`.context` (dense), `.atoms` and `.motifs` (SciPy sparse), each with a row per row of `X`."""
        return self._model().fitted.encode(self._features(X))

    def explain(self, X: Any, budget: int | str | None = None) -> pd.DataFrame:
        """A line per row, as `task=score` writes it: module and evidence, risk and reasons.

        `budget`, such as 200 or "1%", marks the rows to look at first. Their risks sum to the cases to expect.
        """
        lines = self._by_batch(X, lambda cells: score_cells(self.model_, cells)[0].assign(row=0))
        lines = lines.drop(columns="row")
        if budget is not None:
            self._risk()
            lines, _ = mark_budget(lines, budget)
        return lines.set_axis(X.index if isinstance(X, pd.DataFrame) else lines.index)

    def evidence(self, X: Any) -> pd.DataFrame:
        """The chain of evidence: a line per row (by position), motif, atom and column."""
        fitted, kinds = self._model().fitted, self.model_.kinds or Kinds()

        def lines(cells: np.ndarray) -> pd.DataFrame:
            codes = fitted.encode(x := fitted.preprocessor.expand(cells))
            return chain(fitted, cells, x, codes, kinds.assign(fitted, cells, x), kinds)

        return self._by_batch(X, lines)

    def contributions(self, X: Any) -> pd.DataFrame:
        """A line per row (by position) and term of the risk score. A row's terms sum to its logit."""
        score = self._risk()
        return self._by_batch(X, lambda cells: contributions(score, self.model_.fitted.preprocessor, cells))

    def drift(self, X: Any) -> pd.DataFrame:
        """How far each column and atom of `X` is from the training rows, largest shift first."""
        fitted, cells = self._model().fitted, self._cells(X)
        census = Census.take(fitted, cells, fitted.encode(fitted.preprocessor.expand(cells)).atoms)
        return measure_drift(fitted, self.model_.census, census)

    def review(
        self,
        X: Any,
        y: Any,
        *,
        rename: Mapping[int, str] | None = None,
        merge: Sequence[Sequence[int]] | None = None,
        drop: Sequence[int] | None = None,
        add: Mapping[str, str] | None = None,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """A new estimator with edited kinds, as `task=review` makes. Those that change are measured on `X` and `y`."""
        model, edits = self._model(), Edits.read({"rename": rename, "merge": merge, "drop": drop, "add": add})
        part = frame_part(model, as_frame(self, X, reset=False), y, groups=groups, sample_weight=sample_weight)
        reviewed = copy.copy(self)
        reviewed.model_ = review(model, edits, part)
        return reviewed

    def check(
        self, X: Any, y: Any, by: Any = None, *, time: str | None = None, groups: Any = None, sample_weight: Any = None
    ) -> Check:
        """The tables of `task=check` on newly labelled rows. `.failed` lists what no longer holds.

        `by` names columns of `X` to repeat the figures for, and `time` a column to follow the kinds over.
        """
        frame = as_frame(self, X, reset=False)
        return check_frame(self._model(), frame, y, by, time=time, groups=groups, sample_weight=sample_weight)

    def export(self, path: str | PathLike[str], dialect: str = "duckdb", table: str = "input") -> list[str]:
        """Write the rules as `.sql`, or the model as `.onnx`. Returns notes on what the caller must do."""
        return export_model(self._model(), path, dialect, table)

    def _steering(self, carriers: Any = None) -> Steering:
        settings = as_settings(SynthesisSettings, "synthesis", self.synthesis)
        return steering(self._model(), settings, None if carriers is None else self._cells(carriers))

    def what_if(
        self,
        X: Any,
        module: int | None = None,
        intensity: float | None = None,
        atoms: Mapping[int, float] | None = None,
        random_state: Any = None,
    ) -> pd.DataFrame:
        """The rows of `X`, pushed towards a module, or with single atoms turned up or down."""
        source, knobs = self._steering(), Knobs(module, intensity, dict(atoms or {}))
        random = np.random.default_rng(self._seed(random_state))
        return what_if(source, as_frame(self, X, reset=False), self._cells(X), knobs, random)

    def sample(
        self,
        rows: int,
        module: int | None = None,
        intensity: float | None = None,
        atoms: Mapping[int, float] | None = None,
        carriers: Any = None,
        random_state: Any = None,
    ) -> pd.DataFrame:
        """Synthetic rare cases, with the label and `module`. `carriers` are real rows to mix them from."""
        knobs = Knobs(module, intensity, dict(atoms or {}))
        frames = sample_frames(self._model(), self._steering(carriers), rows, knobs, self._seed(random_state))
        return pd.concat(frames, ignore_index=True)

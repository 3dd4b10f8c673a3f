"""What a fitted estimator can do: explain rows, review and check its kinds, export itself, and sample."""

import copy
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.labelled import with_arguments
from hhsae_lightning.data.mismatch import RowSample
from hhsae_lightning.data.rows import row_hashes
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.decisions.budget import mark_budget, needs_budget, read_stakes
from hhsae_lightning.decisions.recourse import Recourse
from hhsae_lightning.discovery.evidence import chain
from hhsae_lightning.discovery.kinds import Kinds, summarize
from hhsae_lightning.errors import LackingError, UserError
from hhsae_lightning.estimators.inputs import answers_by_place, as_frame, as_settings
from hhsae_lightning.estimators.notebook import Checked, check_frame, model_html, write_report
from hhsae_lightning.evaluation.drift import measure_drift
from hhsae_lightning.export.files import export_model
from hhsae_lightning.logs.making import Judge, warn_of
from hhsae_lightning.model.autoencoder import Codes
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.pipeline.labelled import (
    frame_part,
    guard,
    mismatches,
    part_mismatches,
    with_coding,
    with_made_columns,
)
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import score_cells
from hhsae_lightning.reading.cells import named_frame
from hhsae_lightning.review.ask import QUESTIONS, ask
from hhsae_lightning.review.edits import Edits
from hhsae_lightning.review.search import search
from hhsae_lightning.review.stage import review
from hhsae_lightning.risk.reasons import contributions
from hhsae_lightning.storage.runs import Run
from hhsae_lightning.synthesis.sample import known_cases, label_column, sample_frames, steering, what_if
from hhsae_lightning.synthesis.settings import Knobs, SynthesisSettings
from hhsae_lightning.synthesis.steering import Steering

BATCH_ROWS = 20_000


def by_batch(cells: np.ndarray, lines: Callable[[np.ndarray], pd.DataFrame]) -> pd.DataFrame:
    """Join tables whose `row` column counts from the start of each batch."""
    starts = range(0, max(len(cells), 1), BATCH_ROWS)
    parts = [(start, lines(cells[start : start + BATCH_ROWS])) for start in starts]
    return pd.concat([part.assign(row=part["row"] + start) for start, part in parts], ignore_index=True)


class Uses(BaseEstimator):
    model_: Model
    synthesis: dict[str, Any] | None
    history: dict[str, Any] | None
    random_state: Any
    _fit_run: tuple[Kinds | None, Run | None] = (None, None)  # what `fit` found, and the kinds that this describes

    def _seed(self, given: Any = None) -> int:
        state = self.random_state if given is None else given
        return int(state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31 - 1))

    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _risk(self) -> TunedNetwork:
        if (score := self._model().risk) is None:
            raise UserError(
                "This model has no risk score. Fit HHSAEClassifier or HHSAE(risk={}), or run the risk stage."
            )
        return score

    def with_history(self, X: Any, y: Any = None, *, history: Any = None) -> pd.DataFrame:
        """`X` with the columns that the model joins and makes. It warns where a method that scores would refuse.

        `history` is the rows that came before: a frame, with the label among its columns, or a pair `(X, y)`.
        """
        return self._frame(X, y, history, warn_of)

    def _frame(self, X: Any, y: Any, history: Any, judge: Judge) -> pd.DataFrame:
        model, frame = self._model(), as_frame(self, X, reset=False)
        if model.history is None and history is None:
            return frame
        if isinstance(history, tuple):
            history = named_frame(history[0]).assign(**{model.label.name: np.ravel(history[1])})
        given = self.history or {}
        settings = TableSettings(tables=given.get("tables") or {}, time_zone=given.get("time_zone"))
        return with_made_columns(model, frame, y, None if history is None else named_frame(history), settings, judge)

    def _read(self, X: Any, history: Any, force: bool) -> tuple[pd.DataFrame, np.ndarray]:
        """The rows and their cells. Rows that the model cannot judge are refused, or with `force` warned of."""
        frame = self._frame(X, None, history, guard(force))
        cells = self.model_.preprocessor.read(frame)
        guard(force)(mismatches(self.model_, RowSample.of(frame, cells)))
        return frame, cells

    def _cells(self, X: Any, history: Any = None, force: bool = True) -> np.ndarray:
        return self._read(X, history, force)[1]

    def _features(self, X: Any, history: Any, force: bool) -> np.ndarray:
        return self._model().preprocessor.expand(self._cells(X, history, force))

    def _part(self, X: Any, y: Any, history: Any, force: bool, **arguments: Any) -> Part:
        part = frame_part(self._model(), self._frame(X, y, history, guard(force)), y, **arguments)
        guard(force)(part_mismatches(self.model_, part))
        return part

    @property
    def modules_(self) -> pd.DataFrame:
        """The kinds of the rare event, largest first, with the columns of a run's `modules` table."""
        return summarize(self._model().network, self.model_.kinds or Kinds())

    @property
    def threshold_(self) -> float | None:
        """The risk from which a row is flagged, or None if the model has neither costs nor a threshold."""
        return self._model().threshold

    @property
    def relations_(self) -> pd.DataFrame:
        """What holds in every training row, and so is kept in every sampled one."""
        if (sampler := self._model().sampler) is None:
            raise LackingError("This model has no relations. The discovery stage finds them, given a label.")
        return sampler.table(self.model_.preprocessor)

    def encode(self, X: Any, *, history: Any = None, force: bool = False) -> Codes:
        """`.context` (dense), `.atoms` and `.motifs` (SciPy sparse), each with a row per row of `X`."""
        return self._model().network.encode(self._features(X, history, force))

    def explain(
        self,
        X: Any,
        budget: int | str | None = None,
        *,
        value: str | None = None,
        once_per: str | None = None,
        threshold: float | None = None,
        history: Any = None,
        force: bool = False,
    ) -> pd.DataFrame:
        """A frame with a line for each row of `X`, as `task=score` writes it: its kind, its risk and the reasons.

        `budget`, such as 200 or "1%", marks the rows to look at first. Their risks sum to the cases to expect.
        `value` names a column of amounts, to rank by risk times amount. `once_per` names one of entities, such as
        customers, each of which gets at most one alert. `threshold` replaces the model's own, for `flagged`.
        Like every method that scores, it refuses rows that the model cannot judge, unless you give `force`.
        """
        needs_budget(budget, value, once_per)
        frame, cells = self._read(X, history, force)
        stakes = read_stakes(frame, self.model_.preprocessor.columns, cells, value, once_per)
        model = self.model_.at(threshold)
        lines = by_batch(cells, lambda some: score_cells(model, some)[0].assign(row=0)).drop(columns="row")
        if budget is not None:
            self._risk()
            lines, _ = mark_budget(lines, budget, stakes)
        return lines.set_axis(X.index if isinstance(X, pd.DataFrame) else lines.index)

    def recourse(
        self, X: Any, change: Sequence[str], threshold: float | None = None, *, history: Any = None
    ) -> pd.DataFrame:
        """The rows of `X`, each with the smallest change in the columns `change` that takes it under the threshold.

        `found` says whether there is one, `changes` tells it, and `risk` is the new risk. It refuses no row.
        """
        search, frame = Recourse.of(self._model().at(threshold), change), self.with_history(X, history=history)
        return search(frame, self.model_.preprocessor.read(frame))

    def evidence(self, X: Any, *, history: Any = None, force: bool = False) -> pd.DataFrame:
        """The chain of evidence, as a frame with a line for each row of `X` (by position), motif, atom and column.

        The `atom_part` of each of a row's atoms and its `motif_bias` sum to its `motif_activation`. Summed over a
        column's lines, `weight` is that column's part in the motif, against the average row.
        """
        model, kinds = self._model(), self.model_.kinds or Kinds()
        cells = self._cells(X, history, force)
        return by_batch(cells, lambda some: chain(model.network, model.preprocessor, some, kinds, model.history))

    def contributions(self, X: Any, *, history: Any = None, force: bool = False) -> pd.DataFrame:
        """A frame with a line for each row of `X` (by position) and term of the risk. They sum to its logit."""
        score, cells = self._risk(), self._cells(X, history, force)
        return by_batch(cells, lambda some: contributions(score, self.model_.preprocessor, some))

    def drift(self, X: Any, *, history: Any = None) -> pd.DataFrame:
        """A frame of how far each column and atom of `X` is from the training rows, largest shift first.

        It refuses no rows, since it is there to show how they differ.
        """
        model, cells = self._model(), self._cells(X, history)
        return measure_drift(model.preprocessor, model.reference, model.histograms(cells))

    def ask(self, X: Any, y: Any, rows: int = QUESTIONS, *, history: Any = None, force: bool = False) -> pd.DataFrame:
        """A frame of the `rows` cases of `X` whose kinds are most worth naming, under `X`'s index.

        Write your names in its column `answer`, and pass it to `review`.
        """
        model, frame = self._model(), as_frame(self, X, reset=False)
        return ask(model, self._part(X, y, history, force), rows, frame.take)

    def search(
        self, X: Any, y: Any, rows: int = QUESTIONS, *, history: Any = None, force: bool = False
    ) -> pd.DataFrame:
        """A frame of the `rows` rows whose `y` is NaN that are most worth a look, under `X`'s index, with reasons.

        Put your answers in `y`, and your names for their kinds in the `kinds` of the next `fit`.
        """
        frame, cells = self._read(X, history, force)
        check_consistent_length(frame, y)
        is_unknown = pd.isna(np.ravel(y))
        is_unknown &= ~np.isin(row_hashes(cells), row_hashes(cells[~is_unknown]))  # a copy would be the same question
        return search(self.model_, [(frame[is_unknown], cells[is_unknown])], rows, 0)

    def review(
        self,
        X: Any,
        y: Any,
        *,
        rename: Mapping[int, str] | None = None,
        merge: Sequence[Sequence[int]] | None = None,
        drop: Sequence[int] | None = None,
        add: Mapping[str, str] | None = None,
        split: Mapping[int, int] | None = None,
        answers: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        history: Any = None,
        force: bool = False,
    ) -> Self:
        """A new estimator with edited kinds, as `task=review` makes. Those that change are measured on `X` and `y`.

        `rename` maps a kind's number to a name, `merge` lists groups of numbers, and `drop` lists numbers. `add` maps a
        name to a rule in SQL, and `split` maps a number to a count of pieces.
        `answers` holds your name for the kind of a few cases, under `X`'s index: a Series, or the table of `ask`.
        """
        model = self._model()
        edits = Edits.read({"rename": rename, "merge": merge, "drop": drop, "add": add, "split": split})
        names = None if answers is None else answers_by_place(answers, X)
        part = self._part(X, y, history, force, groups=groups, sample_weight=sample_weight)
        reviewed = copy.copy(self)
        reviewed.model_ = review(model, edits, part, names=names)
        return reviewed

    def check(
        self,
        X: Any,
        y: Any = None,
        by: Any = None,
        *,
        time: str | None = None,
        groups: Any = None,
        sample_weight: Any = None,
        history: Any = None,
    ) -> Checked:
        """The tables of `task=check`. `.failed` lists what no longer holds, and `.report(path)` writes the page.

        With no `y` it makes no claim of precision, and `.candidates` lists groups of unusual rows.
        `by` names columns of `X` to repeat the figures for, and `time` a column to follow the kinds over.
        """
        findings: list[str] = []
        frame = self._frame(X, y, history, findings.extend)
        return check_frame(
            self.model_, frame, y, by, time=time, groups=groups, sample_weight=sample_weight, findings=findings
        )

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the report to an `.html` file, and return its path. It lists no single rows.

        A model that was loaded or reviewed gets a shorter page, of its kinds and its stored figures.
        """
        model, (kinds, run) = self._model(), self._fit_run
        return write_report(model, run if kinds is model.kinds else None, path)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """A notebook shows a fitted estimator as a short table, and an unfitted one as scikit-learn does."""
        return (lambda: model_html(self.model_)) if hasattr(self, "model_") else super()._repr_html_

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not hasattr(self, "model_"):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": model_html(self.model_)}

    def export(
        self,
        path: str | PathLike[str],
        dialect: str = "duckdb",
        table: str = "input",
        form: str = "rules",
        threshold: float | None = None,
    ) -> list[str]:
        """Write `.sql`, of the kinds' rules or with `form="model"` of the model, or write the model as `.onnx`.

        Returns notes on what the caller must do.
        """
        return export_model(self._model().at(threshold), path, dialect, table, form)

    def _steering(self, carriers: Any = None, y: Any = None) -> Steering:
        model, settings = self._model(), as_settings(SynthesisSettings, "synthesis", self.synthesis)
        if carriers is None:
            if y is not None:
                raise UserError("y is the label of the carriers, and there are none. Pass carriers= too.")
            return steering(model, settings)
        frame, given = self.with_history(carriers, y), TableSettings()
        if y is not None:
            frame, given = with_arguments(frame, given, y, None, None)
            given = with_coding(model, frame, given)
        cases = known_cases(model, label_column(model, frame, given.label), given.positive)
        return steering(model, settings, model.preprocessor.read(frame), cases)

    def what_if(
        self,
        X: Any,
        module: int | None = None,
        intensity: float | None = None,
        atoms: Mapping[int, float] | None = None,
        random_state: Any = None,
        *,
        history: Any = None,
    ) -> pd.DataFrame:
        """A frame of the rows of `X`, pushed towards the kind `module`, by an `intensity` at which 1 is usual.

        `atoms` maps an atom's number to the activation that is added to it, which may be negative.
        """
        source, knobs = self._steering(), Knobs(module, intensity, dict(atoms or {}))
        random = np.random.default_rng(self._seed(random_state))
        frame = self.with_history(X, history=history)
        return what_if(source, frame, self.model_.preprocessor.read(frame), knobs, random)

    def sample(
        self,
        rows: int,
        module: int | None = None,
        intensity: float | None = None,
        atoms: Mapping[int, float] | None = None,
        carriers: Any = None,
        random_state: Any = None,
        *,
        y: Any = None,
    ) -> pd.DataFrame:
        """A frame of `rows` synthetic rare cases, with the label and `module`.

        `carriers` are real rows to mix them from. Most parents are then real cases, if the carriers have the label's
        column or `y` gives their labels.
        """
        knobs = Knobs(module, intensity, dict(atoms or {}))
        frames = sample_frames(self._model(), self._steering(carriers, y), rows, knobs, self._seed(random_state))
        return pd.concat(frames, ignore_index=True)

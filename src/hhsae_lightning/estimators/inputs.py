"""What scikit-learn users pass -> the table that the stages take."""

import json
import warnings
from collections.abc import Collection, Mapping
from dataclasses import asdict, fields, is_dataclass
from os import PathLike, fspath
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, validate_data

from hhsae_lightning.data.answers import given_names
from hhsae_lightning.errors import UserError, check_choice, listing
from hhsae_lightning.model.parts import as_spec, plain
from hhsae_lightning.reading.cells import as_pandas, batch_rows, unique_names
from hhsae_lightning.reading.labels import Label, label_key, not_known
from hhsae_lightning.reading.outcomes import CaseRule
from hhsae_lightning.text import vectors
from hhsae_lightning.text.encoder import use_accelerator

FEWEST_NUMBERS = 64  # in an embedding
Settings = TypeVar("Settings")


def is_embedding(X: Any) -> bool:
    """Whether `X` is a wide array of measurements in one unit, whose columns must not each be scaled apart."""
    is_floats = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind == "f"
    if not is_floats or not FEWEST_NUMBERS <= X.shape[1] <= vectors.MAX_WIDTH:
        return False
    low, high = np.quantile(X[:: len(X) // 2000 + 1].std(0, dtype=float), [0.1, 0.9])
    return bool(high < 10 * low)


def as_frame(estimator: BaseEstimator, X: Any, reset: bool) -> pd.DataFrame:
    """A frame of any library is taken as it is, and its columns are later found by name. An array goes by position."""
    use_accelerator(getattr(estimator, "accelerator", "auto"))
    uncut = None if reset else estimator.model_.preprocessor.uncut
    if uncut and not uncut.encoder and np.ndim(X) == 2 and np.shape(X)[1] == len(uncut.centre):
        return vectors.as_frame(np.asarray(X, np.float32)).set_axis([uncut.name], axis=1)
    if (rows := as_pandas(X)) is not None:
        X = rows
    named = isinstance(X, pd.DataFrame) and (not reset or any(isinstance(name, str) for name in X.columns))
    if named and (reset or hasattr(estimator, "feature_names_in_")) and not isinstance(X.columns, pd.RangeIndex):
        frame = X.set_axis(unique_names(X.columns), axis=1)
        if reset:
            validate_data(estimator, frame, skip_check_array=True)
    else:
        if not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False, estimator=estimator)).infer_objects()
        known = None if reset else getattr(estimator, "feature_names_in_", None)
        frame = X.set_axis(known if known is not None and len(known) == X.shape[1] else range(X.shape[1]), axis=1)
        with warnings.catch_warnings(action="ignore"):  # about the names, which were just put back
            validate_data(estimator, frame, reset=reset, skip_check_array=True)
        frame = frame if known is not None else frame.add_prefix("x")
    if reset:
        batch_rows(frame.shape[1])
    return frame


def as_labels(frame: pd.DataFrame, y: Any, positive: Any) -> tuple[np.ndarray, np.ndarray, Label]:
    """Labels (rows,) with 1 for the rare event and NaN for none, the classes, and the label's name and rare value."""
    if y is None:
        raise UserError("HH-SAE requires y to be passed, but the target y is None: its loss weights the rare class.")
    name, given = str(getattr(y, "name", None) or "label"), column_or_1d(y, warn=True)
    check_consistent_length(frame, given)
    if (is_unknown := pd.isna(given)).all():
        raise UserError("Input y contains NaN in every row. Mark the known cases with 1.")
    y = np.array(given[~is_unknown].tolist()) if is_unknown.any() else given
    labels, is_mostly_blank = np.full(len(given), np.nan), 2 * is_unknown.sum() > len(given)
    if isinstance(positive, list | tuple):
        for value in positive:
            check_choice("positive", value, pd.unique(y).tolist())
        labels[~is_unknown] = np.isin(y, positive)
        rule = CaseRule([str(value) for value in positive], [], None)
        return labels, np.array([0, 1]), Label(name, 1, ["0"], asdict(rule))
    check_classification_targets(y)
    classes, counts = np.unique(y, return_counts=True)
    values = classes.tolist()
    if is_mostly_blank and values == [1]:  # only the cases are marked
        classes, counts, values = np.array([0, 1], y.dtype), np.ones(2, int), np.array([0, 1], y.dtype).tolist()
    if len(classes) < 2:
        raise UserError(f"y has only one class ({listing(values)}). Rows of two are needed.")
    if positive is None:
        if len(classes) > 2:
            raise UserError(
                f"Only binary classification is supported, and y has {listing(values)}. "
                "Pass y == the rare value, or list the rare ones in positive=."
            )
        says_yes = [label_key(value) for value in values] == ["0", "1"]
        positive = values[1] if says_yes or counts[1] <= counts[0] else values[0]
    check_choice("positive", positive, values)
    positive = values[values.index(positive)]
    if len(values) > 2 and (unknown := not_known([*map(str, values)], positive)).any():
        raise UserError(f"y has {listing(classes[unknown].tolist())}, which is no outcome. Drop those rows first.")
    label = Label.of(name, positive, [str(v) for v in values if v != positive])
    labels[~is_unknown] = y == positive
    return labels, classes, label


def as_settings(kind: type[Settings], name: str, changes: dict[str, Any] | None) -> Settings:
    """A dict of the command line's keys -> that group's settings."""
    assert is_dataclass(kind)
    for key in changes or {}:
        check_choice(f"A key of `{name}`", key, [field.name for field in fields(kind)])
    arrays = np.ndarray | pd.Index | pd.Series | pd.api.extensions.ExtensionArray
    return kind(**{k: v.tolist() if isinstance(v, arrays) else plain(v) for k, v in (changes or {}).items()})


def as_stored(params: dict[str, Any]) -> dict[str, Any]:
    """An estimator's parameters as JSON holds them. A class leaves its name, and a lambda or an instance None."""

    def convert(value: Any) -> Any:
        if isinstance(value, PathLike):
            return fspath(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        if isinstance(value, Collection) and not callable(value):
            return dict(value) if isinstance(value, Mapping) else list(value)
        spec = as_spec(value, "A parameter") if callable(value) else None
        if not isinstance(spec, dict):
            return None
        return spec if len(spec) > 1 else spec["_target_"]

    return json.loads(json.dumps(params, default=convert))


def answers_by_place(answers: Any, X: Any) -> pd.Series:
    """The names that `answers` give, under the places of their rows in `X`. Only a pandas frame has an index."""
    names = given_names(answers.iloc[:, -1] if isinstance(answers, pd.DataFrame) else pd.Series(answers))
    if not isinstance(X, pd.DataFrame):
        return names.groupby(level=0).last()
    if X.index[X.index.isin(names.index)].has_duplicates or not names.index.isin(X.index).all():
        raise UserError("Each answer must stand under the index of just one row of X. Give the X that was asked about.")
    places = pd.Series(range(len(X)), X.index)[lambda own: own.index.isin(names.index)]
    return names.set_axis(places.loc[names.index]).groupby(level=0).last()

from collections.abc import Iterator
from dataclasses import replace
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
from hhsae_lightning.data.preprocessor import PLAIN
from hhsae_lightning.data.text.finding import is_free_text
from hhsae_lightning.data.text.vectors import holds_lists
from hhsae_lightning.data.transfer import listed
from hhsae_lightning.errors import UserError
from hhsae_lightning.estimators.inputs import as_frame
from hhsae_lightning.estimators.transformer import HHSAE
from hhsae_lightning.reading.frames import as_pandas
from hhsae_lightning.synthesis import values
from hhsae_lightning.synthesis.settings import Knobs

FEWEST_LENDERS = 20


class HHSAESampler(BaseOverSampler):
    """Adds steered synthetic cases to a training set, for imbalanced-learn's `Pipeline`.

    Parameters
    ----------
    sampling_strategy : float, str or dict
        How many rows to add, as in imbalanced-learn. By default until the classes are even.
    estimator : HHSAE, optional
        The unfitted model to steer, for its settings. It is given a risk score if it has none.
    module, intensity : optional
        As in `HHSAE.sample`.
    random_state : int, optional
    """

    _parameter_constraints = {  # noqa: RUF012
        **BaseOverSampler._parameter_constraints,
        "estimator": [HHSAE, None],
        "module": [Integral, None],
        "intensity": [Real, None],
    }

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        estimator: HHSAE | None = None,
        module: int | None = None,
        intensity: float | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(sampling_strategy=sampling_strategy)
        self.estimator = estimator
        self.module = module
        self.intensity = intensity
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
        """One model per class that is to grow. `estimators_` holds them."""
        columns, labels, self.estimators_ = dict(X.reset_index(drop=True).items()), [y], {}
        for positive, rows in self.sampling_strategy_.items():
            if rows:
                model = HHSAE() if self.estimator is None else clone(self.estimator)
                if model.history:
                    raise UserError("A synthetic row has no place in a log. Resample the rows of with_history().")
                if model.text or model.encoder or any(holds_lists(column) for _, column in X.items()):
                    raise UserError("Sampling cannot carry vectors or words. Leave out text, encoder and any vectors.")
                if notes := [name for name, column in X.items() if is_free_text(column)]:  # new rows borrow real ones
                    model.set_params(categorical=[*listed(model.categorical), *notes])
                seed = model.random_state if self.random_state is None else self.random_state
                model.set_params(positive=positive, risk=model.risk or {}, random_state=seed).fit(X, y)
                for name, made in zip(X.columns, self._new_columns(model, X, y == positive, int(rows)), strict=True):
                    columns[name] = values.joined(columns[name], made)
                labels.append(np.full(rows, positive, y.dtype))
                self.estimators_[positive] = model
        joined = pd.DataFrame(columns)
        resampled = joined.to_numpy() if self._columns is None else joined.set_axis(self._columns, axis=1)
        return resampled, np.concatenate(labels)

    def _new_columns(self, model: HHSAE, X: pd.DataFrame, cases: np.ndarray, rows: int) -> Iterator[pd.Series]:
        """The added rows in the types of `X`, so that later steps cannot tell them apart by those."""
        source, seed = model._steering(X), model._seed()
        assert source.real is not None
        carriers = replace(source.real, y=cases.astype(int))
        source = replace(source, real=carriers)
        made = np.concatenate([batch.cells for batch in source.sample(rows, Knobs(self.module, self.intensity), seed)])
        random = np.random.default_rng(seed)
        for place, (column, (_, real)) in enumerate(zip(source.fitted.preprocessor.columns, X.items(), strict=True)):
            cells, lenders = values.with_unused(column, made[:, place], random), np.full(rows, -1)
            if isinstance(column, CategoryColumn) and (new := cells == len(column.levels)).any():
                # An invented id or note would give the row away, so it borrows a real one that the model does not know.
                unknown = column.read(real, PLAIN) == len(column.levels)
                unknown = unknown & cases if (unknown & cases).sum() >= FEWEST_LENDERS else unknown
                wanted, offered = (source.keeper.fixed_by(place, some) for some in (made[new], carriers.cells))
                lenders[new] = choose_lenders(wanted, offered, unknown, random)
            both = values.joined(real, values.like(column, cells[lenders < 0], real))
            yield both.take(np.where(lenders < 0, len(real) + np.cumsum(lenders < 0) - 1, lenders))


def choose_lenders(
    wanted: np.ndarray, offered: np.ndarray, able: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """For each of `wanted` (rows,), the place of an equal one among the `able` of `offered`; or -1."""
    lenders = np.full(len(wanted), -1)
    for value in np.intersect1d(wanted, offered[able]):
        lenders[wanted == value] = random.choice(np.flatnonzero(able & (offered == value)), (wanted == value).sum())
    return lenders

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from imblearn.over_sampling.base import BaseOverSampler
from imblearn.utils import check_target_type
from sklearn.base import clone
from sklearn.utils import Tags

from hhsae_lightning.data.cells import as_levels, level_key
from hhsae_lightning.estimators.inputs import as_frame
from hhsae_lightning.estimators.transformer import HHSAE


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

    def _check_X_y(self, X: Any, y: Any, accept_sparse: Any = None) -> tuple[pd.DataFrame, np.ndarray, bool]:
        y, one_hot = check_target_type(y, indicate_one_vs_all=True)
        self._columns = X.columns if isinstance(X, pd.DataFrame) else None
        return as_frame(self, X, reset=True), y, one_hot

    def _fit_resample(self, X: pd.DataFrame, y: np.ndarray) -> tuple[Any, np.ndarray]:
        """One model per class that is to grow. `estimators_` holds them."""
        frames, labels, self.estimators_ = [X], [y], {}
        for positive, rows in self.sampling_strategy_.items():
            if rows:
                model = HHSAE() if self.estimator is None else clone(self.estimator)
                seed = model.random_state if self.random_state is None else self.random_state
                model.set_params(positive=positive, risk=model.risk or {}, random_state=seed).fit(X, y)
                made = model.sample(int(rows), self.module, self.intensity, carriers=X)
                frames.append(pd.DataFrame({name: like(made[name], X[name]) for name in X}))
                labels.append(np.full(rows, positive, y.dtype))
                self.estimators_[positive] = model
        joined = pd.concat(frames, ignore_index=True)
        resampled = joined.to_numpy() if self._columns is None else joined.set_axis(self._columns, axis=1)
        return resampled, np.concatenate(labels)


def like(made: pd.Series, real: pd.Series) -> pd.Series:
    """Synthetic values in the real column's type, so that later steps cannot tell them apart by it."""
    if real.dtype.kind == "M":
        return made.dt.tz_localize("UTC").dt.tz_convert(real.dt.tz).astype(real.dtype)
    if real.dtype.kind in "fiub":
        return made.astype(real.dtype)
    spelled = real.dropna().drop_duplicates()
    gaps = real[as_levels(real)[0] < 0]  # such as "?"
    plain = made.astype(object).where(made.notna(), gaps.iloc[0] if len(gaps) else np.nan)
    known = dict(zip(map(level_key, spelled), spelled, strict=True))
    return plain.map(lambda value: known.get(level_key(value), value), na_action="ignore").astype(real.dtype)

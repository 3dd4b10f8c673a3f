from typing import Any

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from hhsae_lightning.data.table import Table
from hhsae_lightning.errors import UserError
from hhsae_lightning.estimators.base import Base


class HHSAEClassifier(ClassifierMixin, Base):
    __doc__ = f"""A binary classifier that also finds the kinds of the rare class, and gives its reasons.
    {Base.__doc__}"""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _table(self, X: Any, y: Any, *more: Any) -> Table:
        table = super()._table(X, y, *more)
        if len(self._classes) > 2:
            raise UserError("Only binary classification is supported. Pass y == the rare value.")
        return table

    @property
    def classes_(self) -> np.ndarray:
        """The two values of the label. A model from the command line has the classes 0 and 1."""
        self._model()
        return self._classes

    @property
    def _rare_is_first(self) -> bool:
        return "classes" in self.model_.estimator and bool(self.classes_[0] == self.model_.label.positive)

    def decision_function(self, X: Any, *, history: Any = None, force: bool = False) -> np.ndarray:
        """The logit (rows,) of `classes_[1]` for each row of `X`. `explain` always speaks of the rare class."""
        logit = self._risk().logit(self._features(X, history, force))
        return -logit if self._rare_is_first else logit

    def predict_proba(self, X: Any, *, history: Any = None, force: bool = False) -> np.ndarray:
        """The calibrated chance (rows, 2) of each of `classes_`, for each row of `X`."""
        return special.expit(np.outer(self.decision_function(X, history=history, force=force), [-1, 1]))

    def predict(
        self, X: Any, *, threshold: float | None = None, history: Any = None, force: bool = False
    ) -> np.ndarray:
        """The rare class for each row of `X` whose risk reaches the `threshold`, which is by default the model's.

        A model with none gives the likelier class. A rare event seldom is, so prefer `predict_proba` there.
        """
        logit, cut = self.decision_function(X, history=history, force=force), self.model_.at(threshold).threshold
        if cut is None:
            return self.classes_[(logit > 0).astype(int)]
        flagged = special.expit(-logit if self._rare_is_first else logit) >= cut
        return self.classes_[(flagged != self._rare_is_first).astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, history: Any = None, force: bool = False) -> float:
        """The accuracy of `predict` on `X` and `y`."""
        return accuracy_score(y, self.predict(X, history=history, force=force), sample_weight=sample_weight)

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import ClassifierTags, Tags

from hhsae_lightning.estimators.base import Base


class HHSAE(TransformerMixin, Base):
    __doc__ = f"""Splits rows into context, atoms and motifs, and finds the modules of the rare class.

    It fits a risk score too if `risk` is given, even as an empty dict.
    {Base.__doc__}"""

    _learns_risk = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.classifier_tags = ClassifierTags(multi_class=False)  # how a transformer says that y has two classes
        return tags

    def transform(self, X: Any, *, history: Any = None) -> np.ndarray:
        """The three tiers side by side, dense so that `set_output` works. `encode` keeps them sparse."""
        context, atoms, motifs = self.encode(X, history=history)
        return sparse.hstack([sparse.csr_matrix(context), atoms, motifs]).toarray()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        fitted = self._model().fitted
        widths = [tier.shape[1] for tier in fitted.encode(np.zeros((1, fitted.network.shape.n_features), np.float32))]
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to {self.n_features_in_}.")
        sizes = dict(zip(("context", "atom", "motif"), widths, strict=True))  # a subclass's context may have any width
        return np.array([f"{tier}_{unit}" for tier, size in sizes.items() for unit in range(size)], dtype=object)

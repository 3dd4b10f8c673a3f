from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import ClassifierTags, Tags

from hhsae_lightning.analysis.settings import RunSettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.estimators.base import Base
from hhsae_lightning.text.columns import VectorColumn


class ForCodes(RunSettings):
    @property
    def is_for_risk(self) -> bool:
        """The codes are what a transformer is for, so its autoencoder trains in full, with a risk or without."""
        return False


class HHSAE(TransformerMixin, Base):
    __doc__ = f"""Splits rows into context, atoms and motifs, and finds the modules of the rare class.

    It fits a risk score too if `risk` is given, even as an empty dict. With no `y`, it fits the autoencoder alone,
    and its modules are groups of motifs that fire together.
    {Base.__doc__}"""

    _learns_risk = False

    def _recipe(self, seed: int) -> RunSettings:
        return ForCodes(**vars(super()._recipe(seed)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.classifier_tags = ClassifierTags(multi_class=False)  # how a transformer says that y has two classes
        tags.target_tags.required = False
        return tags

    def fit(self, X: Any, y: Any = None, groups: Any = None, *, sample_weight: Any = None, kinds: Any = None) -> Self:
        """Fit on a data frame or an array, and return the estimator. With no `y`, a wide array is read as embeddings.

        `y`, `groups`, `sample_weight` and `kinds` have a value per row, as for `HHSAEClassifier.fit`.
        """
        return super().fit(X, y, groups, sample_weight=sample_weight, kinds=kinds)

    @property
    def components_(self) -> np.ndarray:
        """(n_atoms, n_features): what each atom adds to a row's scaled features, for each unit of its activation."""
        return self._model().network.atom_decoder.copy()

    def inverse_transform(self, X: Any) -> pd.DataFrame:
        """The rows that the context and the atoms in `transform`'s output rebuild, in your own columns and units."""
        network, codes = self._model().network, np.asarray(X, np.float32)
        preprocessor, rank, decoder = self.model_.preprocessor, network.shape.context_rank, network.atom_decoder
        if network.autoencoder.spec is not None or any(column.kind == "text" for column in preprocessor.columns):
            raise UserError("inverse_transform cannot write free text, or decode a network of your own.")
        if codes.ndim != 2 or codes.shape[1] != len(self.get_feature_names_out()):
            raise UserError(f"inverse_transform takes what transform gives, and not an array of shape {codes.shape}.")
        x = codes[:, :rank] @ network.autoencoder.weights["context_decoder"]
        x += codes[:, rank : rank + len(decoder)] @ decoder
        if preprocessor.uncut and "width" in self.model_.estimator:  # it was fitted on an array
            return pd.DataFrame(preprocessor.uncut.restore(x)).add_prefix("x")
        random, rows = np.random.default_rng(0), {}
        for column, span in zip(preprocessor.columns, preprocessor.spans, strict=True):
            if isinstance(column, VectorColumn):
                rows[column.name] = list(column.restore(x[:, span][:, : column.axes.shape[1]]))
            else:
                rows[column.name] = column.write(column.snap(x[:, span].T, random))
        return pd.DataFrame(rows)

    def transform(self, X: Any, *, history: Any = None, force: bool = False) -> np.ndarray:
        """The context, atoms and motifs of each row of `X`, side by side in a dense array. `encode` is sparse."""
        context, atoms, motifs = self.encode(X, history=history, force=force)
        return sparse.hstack([sparse.csr_matrix(context), atoms, motifs]).toarray()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of `transform`, such as `atom_17`."""
        network = self._model().network
        widths = [tier.shape[1] for tier in network.encode(np.zeros((1, network.shape.n_features), np.float32))]
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to {self.n_features_in_}.")
        sizes = dict(zip(("context", "atom", "motif"), widths, strict=True))  # a subclass's context may have any width
        return np.array([f"{tier}_{unit}" for tier, size in sizes.items() for unit in range(size)], dtype=object)

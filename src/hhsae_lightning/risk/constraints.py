"""Columns in which the risk may move only one way.

Ramps rise, and an atom rises with its gate. So the logit rises with an input if that input's curve is not negative, and
each atom's weight on it has the sign of the atom's head. Tuning restores this after every step.
"""

import numpy as np

from hhsae_lightning.data.columns import NumberColumn
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.files import find_column
from hhsae_lightning.risk.settings import RiskSettings


def feature_signs(preprocessor: Preprocessor, settings: RiskSettings) -> np.ndarray:
    """For each feature (n_features,): 1 if it may only raise the risk, -1 if it may only lower it, and else 0.

    A gap is read as the typical value with a flag, and that flag may only raise the risk.
    """
    signs = np.zeros(len(preprocessor.features), int)
    for setting, sign in (("increasing", 1), ("decreasing", -1)):
        for given in getattr(settings, setting):
            place = preprocessor.names.index(find_column(preprocessor.names, given, f"risk.{setting}"))
            column, span = preprocessor.columns[place], preprocessor.spans[place]
            if type(column) is not NumberColumn:
                raise UserError(
                    f"risk.{setting} names {column.name!r}, which holds levels or text, and so has no order. "
                    "Name a column of numbers, dates or durations. If it is one, list it in data.numeric."
                )
            if column.far:
                raise UserError(
                    f"risk.{setting} names {column.name!r}, but the network was trained with its value "
                    f"{column.show(np.array(column.far))[0]} as a code, out of order. Use fit, which trains anew."
                )
            signs[span] = [sign] * column.varies + [1] * column.flagged
    return signs

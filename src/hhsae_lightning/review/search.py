"""Choose the rows with no label that are most worth a look: likely to be cases, and unlike each other."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import special
from sklearn.cluster import KMeans

from hhsae_lightning.data.rows import row_hashes
from hhsae_lightning.discovery.confirm import stored_hashes
from hhsae_lightning.discovery.evidence import module_column
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import unclashed
from hhsae_lightning.review.ask import check_count
from hhsae_lightning.risk.reasons import reasons_in_words
from hhsae_lightning.text.vectors import shortened

RISKIEST_SHARE, MOST_CANDIDATES = 0.1, 1000


def search(model: Model, batches: Iterable[tuple[pd.DataFrame, np.ndarray]], count: int, seed: int) -> pd.DataFrame:
    """The riskiest row of each of `count` clusters among the riskiest tenth, with its reasons and an empty answer.

    Each batch holds rows with no label, and their cells. A row that the model was told of is not asked about again.
    """
    check_count(count)
    model.needs_cases("A search")
    if (network := model.risk) is None:
        raise UserError("A search goes by the risk, and this model has no risk score. Train with the risk stage.")
    preprocessor, seen = model.preprocessor, 0
    frame, cells, logit = None, np.empty((0, len(preprocessor.usual))), np.empty(0)
    for rows, own in batches:
        is_new = ~np.isin(stored_hashes(preprocessor.as_trained(own)), model.asked)
        frame, cells = pd.concat([frame, rows[is_new]]), np.r_[cells, own[is_new]]
        logit, seen = np.r_[logit, network.logit(preprocessor.expand(own[is_new]))], seen + is_new.sum()
        distinct = np.unique(row_hashes(cells), return_index=True)[1]
        kept = distinct[np.argsort(-logit[distinct], kind="stable")[:MOST_CANDIDATES]]
        frame, cells, logit = frame.iloc[kept], cells[kept], logit[kept]
    if frame is None or not len(frame):
        raise UserError("Every row has a label or was asked about. A search takes the rows whose label is blank.")

    x = preprocessor.expand(cells[: max(round(RISKIEST_SHARE * seen), count)])
    with warnings.catch_warnings(action="ignore"):  # rows may differ only in what the features leave out
        clusters = KMeans(min(count, len(x)), n_init=1, random_state=seed).fit_predict(x)
    chosen = np.sort(np.argsort(pd.Index(clusters).duplicated(), kind="stable")[:count])
    added = {
        "module": module_column(model.assign(cells[chosen])),
        "risk": special.expit(logit[chosen]).round(3),
        "reasons": reasons_in_words(network, preprocessor, cells[chosen], model.history),
        "answer": pd.array([None] * len(chosen), "string"),
    }
    made = model.history.names if model.history else []
    lines = frame.iloc[chosen].drop(columns=made, errors="ignore").apply(shortened)
    return lines.assign(**{unclashed(name, lines.columns): values for name, values in added.items()})

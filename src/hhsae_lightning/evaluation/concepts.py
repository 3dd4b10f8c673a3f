"""How well single units pick out known concepts."""

import numpy as np
from scipy import sparse


def concept_f1(seen: sparse.spmatrix, held: sparse.spmatrix, seen_truth: np.ndarray, held_truth: np.ndarray) -> float:
    """The mean F1 on `held` (rows, units) of each concept's best unit and threshold, as chosen on `seen`.

    The truths number each row's concept from 0, and are -1 for none.
    """
    seen, held, count = sparse.csc_matrix(seen), sparse.csc_matrix(held), seen_truth.max() + 1
    is_of, best, chosen = seen_truth[:, None] == np.arange(count), np.zeros(count), [(0, np.inf)] * count
    for unit in np.flatnonzero(seen.getnnz(0)).tolist():
        column = seen[:, unit]
        order = np.argsort(-column.data, kind="stable")
        scores = 2 * is_of[column.indices[order]].cumsum(0) / (np.arange(1, len(order) + 1)[:, None] + is_of.sum(0))
        scores[:-1][np.diff(column.data[order]) == 0] = 0  # no threshold lies between equal values
        for concept in np.flatnonzero(scores.max(0) > best):
            at = scores[:, concept].argmax()
            best[concept], chosen[concept] = scores[at, concept], (unit, column.data[order][at])
    found = np.column_stack([held[:, unit].toarray().ravel() >= threshold for unit, threshold in chosen])
    truth = held_truth[:, None] == np.arange(count)
    return float(np.mean(2 * (found & truth).sum(0) / (found.sum(0) + truth.sum(0)).clip(1)))

"""Which few columns nearly add up to another? Forward regression proposes them, for `formulas` to check."""

from dataclasses import dataclass, replace

import numpy as np

FEWEST_ROWS = 20
MOST_TERMS = 30
UNEXPLAINED = 0.02  # the most variance that a proposal may leave


def forward_terms(gram: np.ndarray, target: int, barred: np.ndarray, least_gain: float) -> list[int]:
    """The columns that in turn explain most of `target`, from the correlations `gram` (columns, columns)."""
    left, link = np.where(barred, 0.0, gram.diagonal()), gram[target].copy()
    basis, terms = np.empty((MOST_TERMS, len(gram))), []
    for step in range(MOST_TERMS):
        gains = np.square(link) / np.where(left > 1e-13, left, np.inf)
        best = int(gains.argmax())
        if link[target] < 1e-14 or gains[best] <= least_gain * link[target]:
            break
        basis[step] = (gram[best] - basis[:step, best] @ basis[:step]) / np.sqrt(left[best])
        left, link = left - np.square(basis[step]), link - basis[step] * basis[step, target]
        terms.append(best)
    return terms


@dataclass(frozen=True)
class Regression:
    """Of one column on a few others, in the rows that have them all."""

    terms: list[int]
    factors: np.ndarray  # (terms,)
    errors: np.ndarray  # (terms,): their standard errors
    residual: np.ndarray  # (rows,), 0 in rows with a gap
    unexplained: float

    @classmethod
    def fit(cls, z: np.ndarray, target: int, terms: list[int]) -> "Regression | None":
        rows = ~np.isnan(z[:, [target, *terms]]).any(1)
        if not terms or rows.sum() < FEWEST_ROWS + len(terms):
            return None
        own = z[:, [target, *terms]][rows]
        own -= own.mean(0)
        y, x, residual = own[:, 0], own[:, 1:], np.zeros(len(z))
        inverse = np.linalg.inv(x.T @ x + 1e-12 * np.eye(len(terms)) * len(y))
        factors = inverse @ (x.T @ y)
        factors += inverse @ (x.T @ (y - x @ factors))  # wins back the digits that the inverse lost
        residual[rows] = y - x @ factors
        variance = max(float(residual @ residual) / (len(y) - len(terms) - 1), 1e-22)
        errors = np.sqrt(np.abs(inverse.diagonal()) * variance)
        return cls(terms, factors, errors, residual, variance / max(float(y.var()), 1e-22))

    def pruned(self, z: np.ndarray, target: int) -> "Regression | None":
        """Without the terms that the others make needless."""
        certainty = np.abs(self.factors) / self.errors
        if certainty.min() > 8:
            return self
        fewer = Regression.fit(z, target, np.delete(self.terms, certainty.argmin()).tolist())
        return fewer and fewer.pruned(z, target)


class Proposer:
    """Finds the few columns of `values` (rows, columns) of which another is a linear function, but for rounding.

    `roundings` is like `values`, and says how far rounding may have moved each one.
    """

    def __init__(self, values: np.ndarray, roundings: np.ndarray) -> None:
        recorded = (~np.isnan(values)).sum(0).clip(1)
        centred = values - np.nansum(values, 0) / recorded
        self.scales = np.sqrt(np.nansum(np.square(centred), 0) / recorded).clip(1e-300)
        self.roundings = np.sqrt(np.nansum(np.square(roundings), 0) / recorded) / self.scales
        self.z = np.asfortranarray(centred / self.scales)
        filled = np.nan_to_num(self.z) / np.sqrt(recorded)
        self.gram, self.filled = filled.T @ filled, filled.astype(np.float32)
        self.least_gain = min(max(4 * np.log(values.shape[1] + 1) / len(values), 0.02), 0.25)

    def propose(self, target: int, barred: np.ndarray) -> Regression | None:
        """With its factors in the columns' own units."""
        terms, fit = forward_terms(self.gram, target, barred, self.least_gain), None
        while terms and not (fit := Regression.fit(self.z, target, terms)):
            terms.pop()
        # Filled gaps blur the correlations and can hide a small term, which the exact residual still shows.
        while fit and 1e-18 < fit.unexplained < 0.1 and not fit.residual.all() and len(fit.terms) < MOST_TERMS:
            links = np.where(barred, 0, np.abs(fit.residual.astype(np.float32) @ self.filled))
            more = Regression.fit(self.z, target, [*fit.terms, int(links.argmax())]) if links.any() else None
            if not more or more.unexplained > 0.8 * fit.unexplained:
                break
            fit = more
        if not fit or fit.unexplained >= UNEXPLAINED:
            return None
        # Strongly correlated columns, such as an embedding's, nearly add up to each other, but not to the last digit.
        allowed = self.roundings[target] + np.abs(fit.factors) @ self.roundings[fit.terms]
        if fit.residual.std() > allowed or not (fit := fit.pruned(self.z, target)):
            return None
        units = self.scales[target] / self.scales[fit.terms]
        return replace(fit, factors=fit.factors * units, errors=fit.errors * units)

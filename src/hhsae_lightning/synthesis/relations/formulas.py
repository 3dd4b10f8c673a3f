"""One column is a sum or a product of others, up to rounding. Differences and ratios are the same thing.

Forward regression proposes the terms: on the cells for sums, and on their logarithms for products.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hhsae_lightning.synthesis.relations.base import Relation, Search, without_far

FEWEST_ROWS = 20
MOST_TERMS = 30
UNEXPLAINED = 0.02  # the most variance that a proposal may leave
PROPOSED_ROWS = 3000
DOUBLE, SINGLE = 1e-13, 3e-7  # the relative errors of arithmetic in 64 and 32 bits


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
        if fit.residual.std() > allowed:
            return None
        units = self.scales[target] / self.scales[fit.terms]
        return replace(fit, factors=fit.factors * units, errors=fit.errors * units)


@dataclass(frozen=True)
class Formula(Relation):
    """The first of `places` is `constant + sum(factors * others)`, or `constant * product(others ** factors)`."""

    factors: list[float]
    constant: float
    slack: float = 0.0  # what rounding leaves
    error: float = DOUBLE
    skips_far: bool = False
    passes_gaps: bool = False  # the result is a gap exactly when it cannot be computed

    def value(self, own: np.ndarray) -> np.ndarray:
        """What the first column should be (rows,). NaN where a term is a gap, or divides by zero."""
        with np.errstate(all="ignore"):
            if self.type == "sum":
                value = (own[:, 1:] * self.factors).sum(1) + self.constant
            else:
                powers = np.array(self.factors)
                numerator = (own[:, 1:] ** np.maximum(powers, 0)).prod(1)
                denominator = (own[:, 1:] ** np.maximum(-powers, 0)).prod(1)
                value = self.constant * numerator / denominator
        return np.where(np.isfinite(value) & ~np.isnan(own[:, 1:]).any(1), value, np.nan)

    def excess(self, own: np.ndarray) -> np.ndarray:
        """How far each row is off, beyond the error of arithmetic (rows,)."""
        # A sum's error goes by the size of its terms, and a product's by the number of them.
        size = np.abs(own) @ np.abs([1, *self.factors]) if self.type == "sum" else np.abs(own[:, 0]) * own.shape[1]
        return np.abs(own[:, 0] - self.value(own)) - self.error * size

    def usable(self, own: np.ndarray, columns: Sequence[Any]) -> np.ndarray:
        return without_far(own, columns) if self.skips_far else own

    def broken(self, own: np.ndarray, columns: Sequence[Any]) -> np.ndarray:
        own = self.usable(own, columns)
        broken = self.excess(own) > self.slack
        return broken | (np.isnan(own[:, 0]) != np.isnan(self.value(own))) if self.passes_gaps else broken

    def mend(
        self, own: np.ndarray, columns: Sequence[Any], spare: np.ndarray, back: np.ndarray, random: np.random.Generator
    ) -> None:
        rows = np.flatnonzero(back)
        terms = random.integers(1, own.shape[1], len(rows))
        own[rows, terms] = spare[rows, terms]
        value, result = self.value(self.usable(own, columns)), columns[0]
        blank = result.far[0] if self.skips_far and result.far and not result.gaps else np.nan
        own[:, 0] = np.where(np.isnan(value), blank, result.legal(value))

    def describe(self, columns: Sequence[Any]) -> str:
        """Such as `total = 5 + price - 2 * rebate`, or `bmi = weight / height^2`."""
        terms = zip(self.factors, self.places[1:], columns[1:], strict=True)
        words = [] if self.type == "sum" and self.constant == 0 else [f"{self.constant:.8g}"]
        # What is taken off, or divided by, goes last.
        for factor, _, column in sorted(terms, key=lambda term: (term[0] < 0, term[1])):
            size = abs(factor)
            if self.type == "sum":
                words += ["-" if factor < 0 else "+", column.name if size == 1 else f"{size:.8g} * {column.name}"]
            else:
                words += ["/" if factor < 0 else "*", column.name if size == 1 else f"{column.name}^{size:g}"]
        idle_start = "+ " if self.type == "sum" else "1 * "
        return f"{columns[0].name} = {' '.join(words).removeprefix(idle_start)}"


def shortest(value: float, error: float) -> float:
    """The number with the fewest digits that lies within `error` of `value`."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next(short for short in (0.0, *roundings) if abs(short - value) <= error)


def settle(search: Search, formula: Formula, own: np.ndarray) -> Formula | None:
    """Give `formula` its constant and slack, if the rounding of its columns explains how far `own` is off it."""
    columns = formula.pick(search.columns)
    own = formula.usable(own, columns)
    result, value = own[:, 0], formula.value(own)
    known = ~np.isnan(result + value) & ((value != 0) | (formula.type == "sum"))
    if known.sum() < FEWEST_ROWS:
        return None
    result, value = result[known], value[known]
    # Whole numbers are taken to be exact, where they are terms.
    term_steps = np.array([0 if c.decimals == 0 else c.step for c in columns[1:]]) * np.abs(formula.factors)
    if formula.type == "sum":
        residuals = result - value
        estimate = (residuals.max() + residuals.min()) / 2  # of the constant
        uncertainty = np.ptp(residuals) / 20 + DOUBLE * np.abs(own[known]).max()
        terms_rounding = term_steps.sum() / 2
    else:
        estimate = result @ value / (value @ value)  # by least squares
        standard_error = np.std(result - estimate * value) / np.linalg.norm(value)
        uncertainty = 6 * standard_error + DOUBLE * abs(estimate)
        relative_steps = (term_steps / np.abs(own[known, 1:])).sum(1)
        terms_rounding = (np.abs(result) * relative_steps).max() / 2
    rounding = columns[0].step / 2
    # The strictest first: only the result was rounded; it was also computed in 32 bits; its terms were rounded too.
    tolerances = ((DOUBLE, rounding), (SINGLE, rounding), (SINGLE, 2 * rounding + terms_rounding))
    for constant in dict.fromkeys([formula.constant, shortest(estimate, uncertainty)]):
        for error, allowed in tolerances:
            tried = replace(formula, constant=constant, error=error)
            slack = max(float(np.nanmax(tried.excess(own))), 0.0)
            if slack <= allowed * (1 + 1e-6) and slack < result.std() / 10:
                same_gaps = np.array_equal(np.isnan(own[:, 0]), np.isnan(tried.value(own)))
                return replace(tried, slack=max(slack, rounding) if slack else 0.0, passes_gaps=same_gaps)
    return None


def forms(search: Search, type: str, places: np.ndarray, fit: Regression) -> Iterator[Formula]:
    """The equation that `fit` proposes, solved for each of its columns in turn, where it then holds in all rows."""
    factors, errors = np.r_[-1, fit.factors], np.r_[0, fit.errors]
    for result in range(len(places)):
        if factors[result] == 0:
            continue
        ratios = -np.delete(factors, result) / factors[result]
        standard_errors = (np.delete(errors, result) + np.abs(ratios) * errors[result]) / abs(factors[result])
        short = np.array(list(map(shortest, ratios, 6 * standard_errors + 1e-12 * np.abs(ratios))))
        # Among terms that are nearly proportional, a plain 1 comes out with an error in its last digits.
        short = np.where(np.abs(np.abs(short) - 1) < 1e-5, np.sign(short), short)
        if type == "product":
            short = ratios.round()
            if np.abs(short - ratios).max() > 0.1 or np.abs(short).max() > 3:
                continue
        ordered = [int(places[result]), *np.delete(places, result)[short != 0].tolist()]
        neutral = 1.0 if type == "product" else 0.0
        formula = Formula(type, ordered, short[short != 0].tolist(), constant=neutral, skips_far=True)
        if len(ordered) > 1 and settle(search, formula, search.some[:PROPOSED_ROWS, ordered]):
            own = search.whole(ordered)
            if found := settle(search, replace(formula, skips_far=False), own) or settle(search, formula, own):
                yield found


def success(search: Search, formula: Formula, others: list[Formula]) -> float:
    """The share of unrelated rows in which computing the result makes all the forms hold.

    A total does better than one of its parts, and a rounded ratio better than the whole numbers behind it.
    """
    own, columns = search.apart[:PROPOSED_ROWS, formula.places], formula.pick(search.columns)
    formula.mend(own, columns, own, np.zeros(len(own), bool), search.random)
    broken = np.zeros(len(own), bool)
    for form in others:
        if set(form.places) == set(formula.places):
            in_its_order = own[:, [formula.places.index(place) for place in form.places]]
            broken |= form.broken(in_its_order, form.pick(search.columns))
    return round(1 - float(broken.mean()), 2)


def find_formulas(search: Search, fixed: set[int]) -> list[Formula]:
    """Each comes after those that compute its terms. No column is computed twice."""
    places = search.numbers
    columns: list[Any] = [search.columns[place] for place in places]
    plain = without_far(search.some[:PROPOSED_ROWS, places], columns)
    found: dict[int, Formula] = {}
    needs = np.eye(len(search.columns), dtype=bool)  # [a, b]: column a is b, or is computed from it

    def is_new(form: Formula) -> bool:
        """Its result has no formula yet, and none of its terms is computed from that result."""
        result, *terms = form.places
        return result not in found and not needs[terms, result].any()

    def is_tight(form: Formula, most_steps: float) -> bool:
        """Its slack is at most so many steps of its result's precision."""
        return form.slack <= most_steps * (form.pick(search.columns)[0].step or 1e-6)

    sizes = np.where(plain == 0, np.nan, np.abs(plain))
    roundings = [column.step for column in columns] + 10 * SINGLE * np.abs(plain)
    scales = {"sum": (plain, roundings), "product": (np.log(sizes), roundings / sizes)} if len(places) > 1 else {}
    proposers = {type: Proposer(*scale) for type, scale in scales.items()}
    # Results tend to come after their terms.
    targets = [(type, target) for type in proposers for target in reversed(range(len(places)))]
    # Exact formulas go first, since one that needs rounding may be two of them run together.
    for most_steps in (0, 0.501, 1e9):
        waiting = []
        for type, target in targets:
            place = places[target]
            if place in found or place in fixed or not (fit := proposers[type].propose(target, needs[places, place])):
                continue
            options = list(forms(search, type, places[[target, *fit.terms]], fit))
            best = max(filter(is_new, options), key=lambda form: success(search, form, options), default=None)
            if best and is_tight(best, most_steps) and search.beyond_chance(best):
                result, *terms = best.places
                found[result] = best
                # Whatever needs the result now also needs all that its terms do.
                dependents = needs[:, result].copy()
                needs[dependents] |= needs[terms].any(0)
            if options:
                waiting.append((type, target))
        targets = waiting
    return sorted(found.values(), key=lambda formula: needs[formula.places[0]].sum())

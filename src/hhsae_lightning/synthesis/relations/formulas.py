"""One column is a sum or a product of others, up to rounding. Differences and ratios are the same thing.

Forward regression proposes the terms: on the cells for sums, and on their logarithms for products.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hhsae_lightning.synthesis.relations.base import Relation, Search, without_far
from hhsae_lightning.synthesis.relations.regression import FEWEST_ROWS, Proposer, Regression

PROPOSED_ROWS = 3000
DOUBLE, SINGLE = 1e-13, 3e-7  # the relative errors of arithmetic in 64 and 32 bits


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
                above, below = (own[:, 1:] ** np.maximum(sign * np.array(self.factors), 0) for sign in (1, -1))
                value = self.constant * above.prod(1) / below.prod(1)
        return np.where(np.isfinite(value) & ~np.isnan(own[:, 1:]).any(1), value, np.nan)

    def excess(self, own: np.ndarray) -> np.ndarray:
        """How far each row is off, beyond the error of arithmetic (rows,)."""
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
        order = np.lexsort((np.array(self.places[1:]), np.less(self.factors, 0)))
        terms = [(self.factors[index], columns[1 + index]) for index in order]
        if self.type == "sum":
            parts = [f"{'-' if f < 0 else '+'} {f'{abs(f):.8g} * ' * (abs(f) != 1)}{c.name}" for f, c in terms]
            parts = [f"{self.constant:.8g}"] * (self.constant != 0) + parts
            return f"{columns[0].name} = " + " ".join(parts).removeprefix("+ ")
        parts = [f"{'/' if f < 0 else '*'} {c.name}{f'^{abs(f):g}' * (abs(f) != 1)}" for f, c in terms]
        return f"{columns[0].name} = " + " ".join([f"{self.constant:.8g}", *parts]).removeprefix("1 * ")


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
    # Whole numbers are taken to be exact, where they are terms. So only the result's rounding is allowed at first.
    steps = np.array([c.step * (c.decimals != 0) for c in columns[1:]]) * np.abs(formula.factors)
    if formula.type == "sum":
        off, of_terms = result - value, steps.sum() / 2
        middle, doubt = (off.max() + off.min()) / 2, np.ptp(off) / 20 + DOUBLE * np.abs(own[known]).max()
    else:
        middle = result @ value / (value @ value)
        doubt = 6 * np.std(result - middle * value) / np.linalg.norm(value) + DOUBLE * abs(middle)
        of_terms = (np.abs(result) * (steps / np.abs(own[known, 1:])).sum(1)).max() / 2
    half = columns[0].step / 2
    for constant in dict.fromkeys([formula.constant, shortest(middle, doubt)]):
        for error, allowed in ((DOUBLE, half), (SINGLE, half), (SINGLE, 2 * half + of_terms)):
            tried = replace(formula, constant=constant, error=error)
            slack = max(float(np.nanmax(tried.excess(own))), 0.0)
            if slack <= allowed * (1 + 1e-6) and slack < result.std() / 10:
                same_gaps = np.array_equal(np.isnan(own[:, 0]), np.isnan(tried.value(own)))
                return replace(tried, slack=slack and max(slack, half), passes_gaps=same_gaps)
    return None


def forms(search: Search, type: str, places: np.ndarray, fit: Regression) -> Iterator[Formula]:
    """The equation that `fit` proposes, solved for each of its columns in turn, where it then holds in all rows."""
    factors, errors = np.r_[-1, fit.factors], np.r_[0, fit.errors]
    for result in range(len(places)):
        ratios = -np.delete(factors, result) / factors[result]
        doubts = 6 * (np.delete(errors, result) + np.abs(ratios) * errors[result]) / abs(factors[result])
        short = np.array(list(map(shortest, ratios, doubts + 1e-12 * np.abs(ratios))))
        # Among terms that are nearly proportional, a plain 1 comes out with an error in its last digits.
        short = np.where(np.abs(np.abs(short) - 1) < 1e-5, np.sign(short), short)
        if type == "product":
            short = ratios.round()
            if np.abs(short - ratios).max() > 0.1 or np.abs(short).max() > 3:
                continue
        ordered = [int(places[result]), *np.delete(places, result)[short != 0].tolist()]
        formula = Formula(type, ordered, short[short != 0].tolist(), float(type == "product"), skips_far=True)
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
    alike = [form for form in others if set(form.places) == set(formula.places)]
    broken = [f.broken(own[:, list(map(formula.places.index, f.places))], f.pick(search.columns)) for f in alike]
    return round(1 - float(np.any(broken, axis=0).mean()), 2)


def find_formulas(search: Search, fixed: set[int]) -> list[Formula]:
    """Each comes after those that compute its terms. No column is computed twice."""
    places = search.numbers
    columns: list[Any] = [search.columns[place] for place in places]
    plain = without_far(search.some[:PROPOSED_ROWS, places], columns)
    found: dict[int, Formula] = {}
    needs = np.eye(len(search.columns), dtype=bool)  # whether one column is computed from another

    def is_new(form: Formula) -> bool:
        return form.places[0] not in found and not needs[form.places[1:], form.places[0]].any()

    logarithms = np.log(np.where(plain == 0, np.nan, np.abs(plain)))
    proposers = {"sum": Proposer(plain), "product": Proposer(logarithms)} if len(places) > 1 else {}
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
            step = best and (best.pick(search.columns)[0].step or 1e-6)
            if best and step and best.slack <= most_steps * step and search.beyond_chance(best):
                found[best.places[0]] = best
                needs[needs[:, best.places[0]]] |= needs[best.places[1:]].any(0)
            if options:
                waiting.append((type, target))
        targets = waiting
    return sorted(found.values(), key=lambda formula: needs[formula.places[0]].sum())

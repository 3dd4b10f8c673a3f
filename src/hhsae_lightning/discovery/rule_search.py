"""Find a short rule that picks out a kind's rows, and the conditions that name it: beam searches for an F-score."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from scipy import sparse

from hhsae_lightning.conditions.rules import in_32_bits
from hhsae_lightning.data.columns import CategoryColumn, Column, NumberColumn
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.discovery.rules import AnyWord, Condition, Conjunction, Rule, all_hold, any_holds, size_of
from hhsae_lightning.text.columns import TextColumn, VectorColumn, WordColumn

ALTERNATIVES, CONDITIONS, NAME_CONDITIONS = 3, 4, 3  # the most of a rule, of each of those, and of a name
MOST_VALUES = 4  # levels or words, in one condition
BEAM = 4
PRICE = 0.02  # in F-score, of each condition, level and word
NAME_SHARE = 0.93  # of a kind's rows meet its name, so that nine in ten of new ones do
MARGIN = 14  # over a kind's rows: the F-score that its name's cuts give up
OTHER_KIND = 0.25  # the weight of a row that is of another kind
FAIR_SCORE = 0.4
WORD_LIFT = 4.0  # a word is this many times as common in the kind as in all rows, or it says nothing about it
SLOTS = 33  # of a column: its bins or levels, then OTHER, then GAP
OTHER, GAP = SLOTS - 2, SLOTS - 1
MOST_CELLS = 500_000  # of each of: the cases, the suspects, and the rest
ROUND_IN = {"duration": 86_400, "time": 24}  # cells are days, but people think in seconds and hours


@dataclass(frozen=True)
class Goal:
    """What a conjunction is to pick. The arrays (n,) are 0 for rows that another alternative already takes."""

    wanted: np.ndarray  # the weights of the kind's rows
    weights: np.ndarray  # those of all rows
    price: float
    hits: float = 0.0  # among the rows that are already taken
    taken: float = 0.0
    beta: float = 1.0  # of the F-score
    least_recall: float = 1e-9
    slack: float = 0.005  # the score that a threshold may give up to be a round number

    def score(self, hits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The F-score with so many more `rows`, which falls steeply once the recall is under the least."""
        hits, total = hits + self.hits, self.wanted.sum() + self.hits
        shortfall = np.minimum(hits / (self.least_recall * total), 1) ** 16
        return shortfall * (1 + self.beta**2) * hits / (self.beta**2 * total + rows + self.taken)

    def of(self, inside: np.ndarray) -> float:
        return float(self.score(self.wanted @ inside, self.weights @ inside))

    def beside(self, taken: np.ndarray) -> "Goal":
        wanted, weights = self.wanted * ~taken, self.weights * ~taken
        return replace(self, wanted=wanted, weights=weights, hits=self.wanted @ taken, taken=self.weights @ taken)


def has_levels(column: Column) -> bool:
    return isinstance(column, CategoryColumn) or len(column.grid) == 2


def slot_values(column: Column, cells: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """The levels that cases have most; or thresholds, spread over both the cases and all rows. At most OTHER."""
    if isinstance(column, TextColumn):  # it can only be there or not
        return np.zeros(0)
    known = cells < len(column.levels) if isinstance(column, CategoryColumn) else ~np.isnan(cells)
    if has_levels(column):
        levels, places = np.unique(cells[known], return_inverse=True)
        return np.sort(levels[np.argsort(-np.bincount(places, cases[known]), kind="stable")[:OTHER]])
    spreads = [(cells[known & cases], np.linspace(0, 1, 19)), (cells[known], np.linspace(0.04, 0.96, OTHER - 19))]
    return np.unique([v for seen, shares in spreads if len(seen) for v in np.quantile(seen, shares, method="lower")])


def roundest(low: float, high: float, column: NumberColumn) -> float:
    """A round number in [low, high), near its middle."""
    unit = ROUND_IN.get(column.kind, 1)
    middle, reach = (low + high) / 2 * unit, (high - low) * 0.3 * unit
    digits = -int(np.ceil(np.log10(abs(middle) + reach)))
    while abs(round(middle, digits) - middle) > reach:
        digits += 1
    if column.decimals is not None and digits > column.decimals and unit == 1:
        step = 10.0**-column.decimals  # finer than the column, so the value below says the same
        return round(np.floor(round(middle / step, 6)) * step, column.decimals)
    return round(middle, digits) / unit


@dataclass(frozen=True)
class RuleSearch:
    """A sample of the rows, binned once for all of its kinds."""

    columns: tuple[Column, ...]
    rows: np.ndarray  # (n,): places among the rows that were sampled from
    cells: np.ndarray  # (n, n_columns)
    in_kind: np.ndarray  # (n,): whether the row has any kind
    weights: np.ndarray  # (n,)
    places: list[int]  # the columns that the model uses, but for words and vectors
    values: list[np.ndarray]  # for each of those, its `slot_values`
    slots: np.ndarray  # (n, len(places)), numbered through all columns
    words: list[int]  # the columns of the terms that the model uses
    has_word: sparse.csr_matrix  # (len(words), n)

    @classmethod
    def of(
        cls, preprocessor: Preprocessor, source: Rows, in_kind: np.ndarray, seed: int, logits: np.ndarray | None = None
    ) -> "RuleSearch":
        """More are kept of the rows that matter most: the cases, and the suspects that a loose rule would take in.

        Suspects are the rows that have any kind, which `in_kind` (rows,) marks, or the highest `logits` (rows,).
        """
        columns = preprocessor.columns
        places = [at for at, c in enumerate(columns) if c.features and not isinstance(c, WordColumn | VectorColumn)]
        random, most = np.random.default_rng(seed), np.clip(MOST_CELLS // max(len(places), 1), 2000, 10_000)
        others, suspects = ~source.cases, in_kind.copy()
        if logits is not None and others.sum() > 4 * most:  # with fewer, the rest is sampled densely enough
            suspects |= logits > np.sort(logits[others])[-most]
        strata = [np.flatnonzero(rows) for rows in (source.cases, suspects & others, ~suspects & others)]
        kept = [random.permutation(stratum)[:most] for stratum in strata]
        weights = [
            source.weights[rows] * len(whole) / max(len(rows), 1) for rows, whole in zip(kept, strata, strict=True)
        ]
        rows = np.concatenate(kept)
        cells, cases = np.asfortranarray(source.cells[rows]), (source.cases | in_kind)[rows]

        values, slots = [], np.empty((len(rows), len(places)), np.intp)
        for number, place in enumerate(places):
            column, cell = preprocessor.columns[place], cells[:, place]
            values.append(slot_values(column, cell, cases))
            slot = np.searchsorted(values[-1], cell)
            if has_levels(column):
                slot[~np.isin(cell, values[-1])] = OTHER
            slots[:, number] = np.where(np.isnan(cell), GAP, slot) + number * SLOTS
        words = [at for at, c in enumerate(columns) if isinstance(c, WordColumn) and c.features]
        has_word = sparse.csr_matrix((cells[:, words] == 1).T, dtype=float)
        return cls(columns, rows, cells, in_kind[rows], np.concatenate(weights), places, values, slots, words, has_word)

    def word_conditions(self, inside: np.ndarray, goal: Goal) -> Iterator[tuple[float, AnyWord]]:
        """Each starts from one of the best terms, and gains the best next term for as long as that pays."""
        both = np.c_[goal.wanted, goal.weights]
        in_kind, in_all = (self.has_word @ both / both.sum(0).clip(1e-12)).T
        is_telling, both = in_kind >= np.minimum(WORD_LIFT * in_all, (1 + in_all) / 2), both * inside[:, None]
        alone = goal.score(*(self.has_word @ both).T) * is_telling
        for first in np.argsort(-alone, kind="stable")[: min(BEAM, (alone > 0).sum())]:
            chosen, score, taken = [first], alone[first], np.zeros(len(both), bool)
            while True:
                own = tuple(self.words[term] for term in chosen)
                yield float(score), AnyWord(own[0], own, tuple(self.columns[place] for place in own))
                taken[self.has_word[chosen[-1]].indices] = True
                scores = goal.score(*(taken @ both + self.has_word @ (both * ~taken[:, None])).T) * is_telling
                if len(chosen) == MOST_VALUES or scores.max() <= score:
                    break
                chosen, score = [*chosen, scores.argmax()], scores.max()

    def column_conditions(self, inside: np.ndarray, goal: Goal) -> Iterator[tuple[float, Condition]]:
        width, rows = len(self.places), np.flatnonzero(inside & (goal.weights > 0))

        def by_slot(rows: np.ndarray) -> np.ndarray:
            slots, weights = self.slots[rows].ravel(), goal.weights[rows].repeat(width)
            return np.bincount(slots, weights, width * SLOTS).reshape(-1, SLOTS)

        counts = np.stack([by_slot(rows[goal.wanted[rows] > 0]), by_slot(rows)])  # (2, width, SLOTS): hits, and rows
        known, gaps = counts[..., :GAP], counts[..., GAP:]
        recorded, below = known.sum(2, keepdims=True), known.cumsum(2)
        usable = np.arange(GAP) < np.array([len(values) for values in self.values])[:, None]
        levels = np.array([has_levels(self.columns[place]) for place in self.places])[:, None]
        richness = np.where(usable, known[0] / (known[1] + 3 * self.weights.mean()), -1)
        richest = np.argsort(-richness)[:, :MOST_VALUES]
        options = {
            "IN": (np.take_along_axis(known, richest[None], 2).cumsum(2), levels & usable[:, :MOST_VALUES]),
            "<>": (recorded - known, levels & usable & usable[:, 2:3]),
            ">": (recorded - below, ~levels & usable),
            "<=": (below, ~levels & usable),
            "IS NULL": (gaps, gaps[1] > 0),
            "IS NOT NULL": (recorded, gaps[1] > 0),
        }
        for sign, ((hits, picked), allowed) in options.items():
            scores = np.where(allowed, goal.score(hits, picked), 0)
            merits = scores - goal.price * np.arange(scores.shape[1]) * (sign == "IN")
            for number in np.argsort(-merits.max(1), kind="stable")[:BEAM]:
                if scores[number, best := int(merits[number].argmax())] > 0:
                    slots = sorted(richest[number, : best + 1]) if sign == "IN" else [] if "NULL" in sign else [best]
                    cells = tuple(self.values[number][slots].tolist())
                    yield float(scores[number, best]), Condition(self.places[number], sign, cells)

    def extensions(self, conjunction: Conjunction, goal: Goal) -> Iterator[tuple[float, Conjunction]]:
        """The best conjunctions with one more condition, and the score of each less its price."""
        inside = all_hold(conjunction, self.cells)
        options: list[tuple[float, Condition | AnyWord]] = [*self.word_conditions(inside, goal)]
        options += self.column_conditions(inside, goal) if self.places else ()
        for score, added in options:
            if all(added[:2] != other[:2] or added.sign == "<>" for other in conjunction):
                yield score - goal.price * size_of(longer := (*conjunction, added)), longer

    def merit(self, rule: Rule, goal: Goal) -> float:
        return goal.of(any_holds(rule, self.cells)) - goal.price * sum(map(size_of, rule))

    def with_round_cut(self, condition: Condition | AnyWord, others: Conjunction, goal: Goal) -> Condition | AnyWord:
        """Move a threshold off the bins' edges, to a round number among the nearly best."""
        column = self.columns[condition.place]
        if isinstance(condition, AnyWord) or condition.sign not in (">", "<=") or not isinstance(column, NumberColumn):
            return condition
        inside = all_hold(others, self.cells) & ~np.isnan(self.cells[:, condition.place])
        values, places = np.unique(self.cells[inside, condition.place], return_inverse=True)
        if len(values) < 2:
            return condition
        hits, rows = (np.bincount(places, weights[inside]).cumsum() for weights in (goal.wanted, goal.weights))
        if condition.sign == ">":
            hits, rows = hits[-1] - hits, rows[-1] - rows
        scores = goal.score(hits, rows)[:-1]  # of a cut just above each value
        worse = np.r_[-1, np.flatnonzero(scores < scores.max() - goal.slack), len(scores)]
        after = np.searchsorted(worse, scores.argmax())
        cut = roundest(values[worse[after - 1] + 1], values[worse[after]], column)
        if (narrow := in_32_bits(cut)) > cut and narrow in values[:-1]:
            # In 32 bits 2.2 is 2.20000005, and databases differ on which side of a cut at 2.2 that is.
            cut = roundest(narrow, values[values > narrow][0], replace(column, decimals=None))
        return condition._replace(cells=(cut,))

    def with_round_cuts(self, conjunction: Conjunction, goal: Goal) -> Conjunction:
        """Each cut is chosen beside the others as they were."""
        others = (conjunction[:place] + conjunction[place + 1 :] for place in range(len(conjunction)))
        return tuple(self.with_round_cut(one, rest, goal) for one, rest in zip(conjunction, others, strict=True))

    def polished(self, conjunction: Conjunction, goal: Goal) -> Conjunction:
        """Each condition in turn is dropped if it is idle, chosen afresh beside the others, and given a round cut."""
        for _ in range(len(conjunction)):
            others = conjunction[1:]
            options = [
                (*others, conjunction[0]),
                max(self.extensions(others, goal), key=itemgetter(0), default=(0, conjunction))[1],
            ]
            options = [(*own[:-1], self.with_round_cut(own[-1], own[:-1], goal)) for own in options]
            conjunction = max([*[others] * bool(others), *options], key=lambda own: self.merit((own,), goal))
        return conjunction

    def conjunction(self, goal: Goal, most: int = CONDITIONS) -> Conjunction:
        beam: list[Conjunction] = [()]
        best, merit = beam[0], -np.inf
        for _ in range(most):
            longer = {round(merit, 9): own for one in beam[::-1] for merit, own in self.extensions(one, goal)}
            merits = sorted(longer, reverse=True)[:BEAM]  # as keys, they leave one conjunction for each set of rows
            if not merits or merits[0] < merit - goal.price / 2:
                break
            beam = [longer[merit] for merit in merits]
            best, merit = max((best, merit), (beam[0], merits[0]), key=itemgetter(1))
        return self.polished(best, goal)

    def with_alternatives(self, first: Conjunction, goal: Goal) -> Rule:
        """Add alternatives while each pays for its conditions and one more. Then polish each beside the others."""
        rule: Rule = (first,)
        while len(rule) < ALTERNATIVES and (rest := goal.beside(any_holds(rule, self.cells))).wanted.any():
            if (
                not (added := self.polished(self.conjunction(replace(rest, hits=0, taken=0)), rest))
                or self.merit((*rule, added), goal) < self.merit(rule, goal) + goal.price
            ):
                break
            rule = (*rule, added)
        for _ in range(len(rule)):
            rule = (*rule[1:], self.polished(rule[0], goal.beside(any_holds(rule[1:], self.cells))))
        return rule

    def goal(self, member: np.ndarray) -> Goal:
        """To pick the rows that `member` (all rows,) marks. A few rows fit anything, so there the price is higher.

        A row of another kind counts little, since it may well have this kind's marks too.
        """
        own = member[self.rows]
        weights = self.weights * np.where(self.in_kind & ~own, OTHER_KIND, 1)
        return Goal(own * weights, weights, PRICE + 1 / max(own.sum(), 1))

    def rule(self, member: np.ndarray) -> Rule:
        """Empty if nothing picks those rows. The first alternative is also tried narrow, to leave room for more."""
        if not (goal := self.goal(member)).wanted.any() or not (broad := self.conjunction(goal)):
            return ()
        rules = [self.with_alternatives(broad, goal)]
        if self.merit(rules[0], goal) < 1 - 6 * goal.price:
            rules.append(self.with_alternatives(self.conjunction(replace(goal, beta=0.4)), goal))
        rule = max(rules, key=lambda own: self.merit(own, goal) - goal.price * len(own))
        # What sets a kind apart may lie in a vector, and a rule on the other columns would then mislead.
        has_vector = any(isinstance(c, VectorColumn) and c.features and not c.encoder for c in self.columns)
        return () if has_vector and goal.of(any_holds(rule, self.cells)) < FAIR_SCORE else rule

    def name(self, member: np.ndarray, rule: Rule = ()) -> Conjunction:
        """Conditions that nearly all of those rows meet, and that most other rows do not. Empty if there are none.

        New rows fall outside a cut that was drawn around a few, so a small kind's cuts leave a wide margin.
        """
        count = max(member[self.rows].sum(), 1)
        goal = replace(self.goal(member), least_recall=min(NAME_SHARE + 3 / count, 1))

        def is_true(conjunction: Conjunction, share: float) -> bool:
            inside, others = all_hold(conjunction, self.cells), goal.weights - goal.wanted
            return goal.wanted @ inside >= share * goal.wanted.sum() and others @ inside < others.sum() / 2

        plain = rule[0][:NAME_CONDITIONS] if len(rule) == 1 else ()
        if plain and plain == rule[0] and is_true(plain, NAME_SHARE + 4 / count):
            return plain
        found, widened = self.conjunction(goal, NAME_CONDITIONS), self.with_round_cuts(plain, goal)
        # A name that speaks of the rule's own columns is easier to follow, and may fit a little worse.
        found = (
            widened if plain and self.merit((widened,), goal) > self.merit((found,), goal) - 3 * goal.price else found
        )
        found = self.with_round_cuts(found, replace(goal, slack=goal.slack + MARGIN / count / max(len(found), 1)))
        for condition in found:  # a cut may have widened until it keeps out next to nothing
            rest = tuple(other for other in found if other is not condition)
            if rest and goal.weights @ all_hold(rest, self.cells) < 1.01 * goal.weights @ all_hold(found, self.cells):
                found = rest
        return found if is_true(found, NAME_SHARE - 0.01) else ()

"""The kinds of the rare event, which outputs call modules, and the rows that belong to each.

A kind is known by its number. An array called `member` holds that number for each row, or NONE.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from hhsae_lightning.conditions.rules import holds
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.discovery.membership import DROPPED, NONE, ByDirection, Membership
from hhsae_lightning.discovery.profiles import composition
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.autoencoder import unit
from hhsae_lightning.model.tuned import AnyNetwork

RELATED = 0.6  # the mean cosine between the kinds of one family
# The types of the figures in a table. Those of `KindFigures` that are not listed are floats.
FIGURE_TYPES = dict.fromkeys(("confirmed", "held_out", "rule_held_out"), "boolean")
FIGURE_TYPES |= dict.fromkeys(("test_rows", "test_positives", "rule_rows", "rule_rows_in_module"), "Int64")
OPTIONAL_COLUMNS = {"status": None, "episodes": "Int64", "entities": "Int64", "entity": None}  # and their types
OPTIONAL_COLUMNS |= {"mistake": None, "mistake_share": "float"}


@dataclass(frozen=True)
class KindFigures:
    """How a kind did when it was last measured. docs/kinds.md defines each figure. None is one that is not known."""

    lift: float | None = None
    lift_low: float | None = None
    lift_high: float | None = None
    p_adjusted: float | None = None
    confirmed: bool | None = None
    test_rows: int | None = None
    test_positives: int | None = None
    stability: float | None = None
    rule_precision: float | None = None
    rule_coverage: float | None = None
    rule_rows: int | None = None
    rule_rows_in_module: int | None = None
    rule_held_out: bool | None = None
    precision: float | None = None
    coverage: float | None = None
    held_out: bool | None = None


@dataclass(frozen=True)
class Kind:
    number: int
    name: str = ""
    is_named: bool = field(default=False, kw_only=True)  # by an analyst. A name that we made is renewed with the rows.
    name_condition: str | None = field(default=None, kw_only=True)  # what a name that we made states, as SQL
    family_name: str | None = field(default=None, kw_only=True)  # what it shares with its related kinds
    rule: str | None = None  # a SQL condition
    added_rules: list[str] = field(default_factory=list)  # an analyst's: their rows are its own, whatever else they are
    motifs: list[int] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)  # the features that set its rows apart, most of all first
    share: float = 0.0  # of the cohort's training rows
    beta: list[float] = field(default_factory=list)  # each motif's mean activation over the cohort (Eq. 4)
    push: list[float] = field(default_factory=list)  # (n_features,): its cohort rows' mean, less the background's
    reach: float | None = None  # how far from `push` nearly all of its cases lie
    atom_count: float | None = None  # how many atoms give a motif 90% of what it gets in the kind's rows
    entropy: float | None = None  # of those parts, in nats
    figures: KindFigures = field(default_factory=KindFigures)
    status: str | None = None  # kept, new or gone, beside an earlier model
    episodes: int | None = None  # in a log: how many its cases make
    entities: int | None = None  # and how many values of `entity` they belong to
    entity: str | None = None
    mistake: str | None = None  # where the cases are a model's mistakes: which one most of its own are
    mistake_share: float | None = None

    @property
    def is_measured(self) -> bool:
        return self.figures != KindFigures()

    def named(self, name: str) -> "Kind":
        """With an analyst's name."""
        return replace(self, name=name, is_named=True, name_condition=None)

    def measured(self, figures: dict[str, Any]) -> "Kind":
        """The kind with these of its figures replaced."""
        known: dict[str, Any] = {name: None if pd.isna(value) else value for name, value in figures.items()}
        return replace(self, figures=replace(self.figures, **known))


@dataclass(frozen=True)
class Kinds:
    """Iterates over its kinds, the largest first. Their numbers need not be 0 to n - 1."""

    listed: list[Kind] = field(default_factory=list)
    membership: Membership = field(default_factory=lambda: ByDirection([]))
    cohort: str | None = None  # the condition that stood for "is a case", where that was not the label
    gone: list[Kind] = field(default_factory=list)  # of the earlier model
    next_number: int = 0  # no kind of this model or its forerunners had this number, or a higher one
    edits: list[dict[str, Any]] = field(default_factory=list)  # of each review, oldest first
    added_order: list[str] = field(default_factory=list)  # the added rules, oldest first
    answers: list[list[int]] = field(default_factory=list)  # each answered case's short hash, and its kind's number
    sketch: list[int] = field(default_factory=list)  # by which a review tells the cases that these were found in
    inherited_edits: int = 0  # how many of `edits` were made to an earlier model, whose kinds this one keeps
    is_labelled: bool = True  # False where they are modules of all rows, and not kinds of any event

    def __iter__(self) -> Iterator[Kind]:
        return iter(self.listed)

    def __len__(self) -> int:
        return len(self.listed)

    @property
    def numbers(self) -> list[int]:
        return [kind.number for kind in self]

    @property
    def unused(self) -> int:
        """The number for the next new kind."""
        return max(self.next_number, max(self.numbers, default=NONE) + 1)

    @property
    def overriding_rules(self) -> list[tuple[str, Kind]]:
        """The added rules. Each overrides the membership and the rules before it, so the latest come last.

        Those that `added_order` lacks are an older model's, in which the lowest number won.
        """
        rules = [(rule, kind) for kind in sorted(self, key=lambda kind: -kind.number) for rule in kind.added_rules]
        ranks = {rule: rank for rank, rule in enumerate(self.added_order)}
        return sorted(rules, key=lambda pair: ranks.get(pair[0], -1))

    @property
    def by_precedence(self) -> list[tuple[str, Kind]]:
        """The rules in the order in which a query tries them: the added ones as scoring does, and then as listed."""
        found = [(kind.rule, kind) for kind in self if kind.rule and [kind.rule] != kind.added_rules]
        return self.overriding_rules[::-1] + found

    def numbered(self, number: int) -> Kind:
        if number not in self.numbers:
            valid = ", ".join(map(str, sorted(self.numbers))) or "none, since no module was found"
            raise UserError(f"There is no module {number!r}. The valid ones are: {valid}.")
        return self.listed[self.numbers.index(number)]

    def is_only_a_rule(self, kind: Kind) -> bool:
        """Whether an analyst added it, so that the membership knows nothing of it."""
        return kind.number not in self.membership.numbers

    def by_row(self, member: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The value of each row's kind. `values` has a line for each kind as listed, and then one for NONE."""
        return values[pd.Index(self.numbers, dtype=int).get_indexer(member)]

    def assign(
        self, network: AnyNetwork, preprocessor: Preprocessor, cells: np.ndarray, x: np.ndarray | None = None
    ) -> np.ndarray:
        """The number of each row's kind, or NONE -> (rows,). `x` only saves expanding the `cells`."""
        member = self.membership.assign(network, preprocessor.expand(cells) if x is None else x)
        return self.with_added_rules(np.where(member == DROPPED, NONE, member), preprocessor, cells)

    def with_added_rules(self, member: np.ndarray, preprocessor: Preprocessor, cells: np.ndarray) -> np.ndarray:
        """`member`, except that a row which meets an added rule is of that rule's kind."""
        for rule, kind in self.overriding_rules:
            member = np.where(holds(rule, preprocessor, cells), kind.number, member)
        return member

    def in_kind(self, member: np.ndarray) -> np.ndarray:
        """Whether each row is of each kind -> (rows, n_kinds)."""
        return member[:, None] == np.array(self.numbers, int)

    def rules_hold(self, preprocessor: Preprocessor, cells: np.ndarray) -> np.ndarray:
        """Where each kind's rule holds -> (rows, n_kinds)."""
        by_rule = np.zeros((len(cells), len(self)), bool)
        for place, kind in enumerate(self):
            by_rule[:, place] = kind.rule is not None and holds(kind.rule, preprocessor, cells)
        return by_rule


def figure_table(kinds: list[Kind]) -> pd.DataFrame:
    """A line per kind, and a column for each of its figures."""
    types = {name: FIGURE_TYPES.get(name, "float") for name in asdict(KindFigures())}
    return pd.DataFrame([asdict(kind.figures) for kind in kinds], columns=list(types)).astype(types)


def families(kinds: list[Kind]) -> np.ndarray:
    """Each kind's family (n_kinds,): the lowest number among the kinds whose cases lie much the same way."""
    numbers = np.array([kind.number for kind in kinds], int)
    if len(kinds) < 2 or not all(kind.push for kind in kinds):
        return numbers
    pushes = unit(np.array([kind.push for kind in kinds]))
    hierarchy = scipy.cluster.hierarchy
    tree = hierarchy.linkage((1 - pushes @ pushes.T)[np.triu_indices(len(kinds), 1)].clip(0), "average")
    return pd.Series(numbers).groupby(hierarchy.fcluster(tree, 1 - RELATED, "distance")).transform("min").to_numpy()


def summarize(network: AnyNetwork, kinds: Kinds) -> pd.DataFrame:
    """The paper's Table 4, with each kind's rule and figures.

    The largest kind is the principal one, and one under half its size is marginal.
    """
    lines: list[dict[str, Any]] = []
    for place, kind in enumerate(kinds):
        role = "marginal" if kind.share < kinds.listed[0].share / 2 else "secondary" if place else "principal"
        line = {"role": role, "size": len(kind.motifs), "share": kind.share, "motifs": " ".join(map(str, kind.motifs))}
        if kind.motifs:
            known = kind.atom_count, kind.entropy
            # An older model did not record them, and only its decoder is left to go by.
            by_decoder = composition(np.abs(network.motif_atoms[kind.motifs]))
            line["atom_count"], line["entropy"] = by_decoder if kind.atom_count is None else known
            line["intensity"] = np.mean(kind.beta)
        lines.append(line)
    everyone = [*kinds, *kinds.gone]
    table = pd.DataFrame(
        [*lines, *({} for _ in kinds.gone)],
        columns=["role", "size", "atom_count", "entropy", "intensity", "share", "motifs"],
    ).join(figure_table(everyone))
    table.insert(0, "module", np.array([kind.number for kind in everyone], int))
    table.insert(1, "name", [kind.name for kind in everyone])
    if not kinds.is_labelled:
        return table.loc[:, :"motifs"]
    table.insert(table.columns.get_loc("rule_precision"), "rule", [kind.rule for kind in everyone])
    table["name_condition"] = [kind.name_condition for kind in everyone]
    table["family"] = pd.Series(families(kinds.listed), dtype="Int64")
    table["family_name"] = [kind.family_name for kind in everyone]
    for name, dtype in OPTIONAL_COLUMNS.items():
        if any(values := [getattr(kind, name) for kind in everyone]):
            table[name] = pd.Series(values, dtype=dtype)
    return table

"""The kinds of the rare event, which outputs call modules, and the rows that belong to each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from hhsae_lightning.conditions.rules import holds
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.discovery.membership import NONE, ByDirection, Direction, Membership, membership_from_stored
from hhsae_lightning.discovery.profiles import composition
from hhsae_lightning.errors import UserError
from hhsae_lightning.fitted import Fitted

BATCH_ROWS = 20_000
FIGURES = {
    "lift": float, "lift_low": float, "lift_high": float, "p_adjusted": float, "confirmed": "boolean",
    "test_rows": "Int64", "test_positives": "Int64", "stability": float, "rule_precision": float,
    "rule_coverage": float, "precision": float, "coverage": float, "held_out": "boolean",
}  # fmt: skip


def batches(part: Part) -> Iterator[Part]:
    """At least one, even of no rows."""
    if len(part) <= BATCH_ROWS:
        yield part
    else:
        yield from map(part.select, np.array_split(np.arange(len(part)), len(part) // BATCH_ROWS + 1))


@dataclass(frozen=True)
class Kind:
    number: int
    groups: list[int]  # of the membership; none for a kind that an analyst added, which is its rule
    name: str = ""
    rule: str | None = None  # a SQL condition
    added_rules: list[str] = field(default_factory=list)  # an analyst's: their rows are its own, whatever their group
    motifs: list[int] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)  # the features that set its rows apart, most of all first
    share: float = 0.0  # of the cohort's training rows
    beta: list[float] = field(default_factory=list)  # each motif's mean activation over the cohort (Eq. 4)
    push: list[float] = field(default_factory=list)  # (n_features,): its cohort rows' mean, less the background's
    figures: dict[str, Any] = field(default_factory=dict)  # keys of FIGURES, as last measured
    status: str | None = None  # kept, new or gone, beside an earlier model

    def measured(self, figures: dict[str, Any]) -> "Kind":
        return replace(self, figures=self.figures | {k: None if pd.isna(v) else v for k, v in figures.items()})


@dataclass(frozen=True)
class Kinds:
    """Iterates over its kinds, the largest first. Their numbers need not be 0 to n - 1."""

    listed: list[Kind] = field(default_factory=list)
    membership: Membership = field(default_factory=lambda: ByDirection([]))
    cohort: str | None = None  # the condition that stood for "is a case", where that was not the label
    gone: list[Kind] = field(default_factory=list)  # of the earlier model
    dropped_groups: list[int] = field(default_factory=list)  # by an analyst; retraining leaves them out again
    next_number: int = 0  # no kind of this model or its forerunners had this number, or a higher one
    edits: list[dict[str, Any]] = field(default_factory=list)  # of each review, oldest first
    sketch: list[int] = field(default_factory=list)  # by which a review tells the cases that these were found in

    def __iter__(self) -> Iterator[Kind]:
        return iter(self.listed)

    def __len__(self) -> int:
        return len(self.listed)

    @property
    def numbers(self) -> list[int]:
        return [kind.number for kind in self]

    @property
    def lie_in_residual(self) -> bool:
        """Whether rows are told by directions in the residual, as happens where single columns show too little."""
        return isinstance(self.membership, ByDirection) or len(self.membership.gate.prototypes) > 0

    @property
    def unused(self) -> int:
        """The number for the next new kind."""
        return max(self.next_number, max(self.numbers, default=NONE) + 1)

    @property
    def by_precedence(self) -> list[Kind]:
        """The order in which rules are tried: an analyst's own first, then as listed."""
        return sorted(self, key=lambda kind: (0, kind.number) if kind.added_rules else (1, 0))

    @property
    def overriding_rules(self) -> list[tuple[str, Kind]]:
        """The added rules. Each overrides the groups and the rules before it, so the lowest number's come last."""
        return [(rule, kind) for kind in sorted(self, key=lambda kind: -kind.number) for rule in kind.added_rules]

    def numbered(self, number: int) -> Kind:
        if number not in self.numbers:
            valid = ", ".join(map(str, sorted(self.numbers))) or "none, since no module was found"
            raise UserError(f"There is no module {number!r}. The valid ones are: {valid}.")
        return self.listed[self.numbers.index(number)]

    def places(self, member: np.ndarray) -> np.ndarray:
        """Kinds' numbers (rows,) -> their places in `listed`. NONE stays NONE."""
        return pd.Index(self.numbers, dtype=int).get_indexer(member)

    def assign(
        self, fitted: Fitted, cells: np.ndarray, x: np.ndarray | None = None, risk_logit: np.ndarray | None = None
    ) -> np.ndarray:
        """The number of each row's kind, or NONE -> (rows,). `x` and `risk_logit` only save working them out."""
        groups = self.membership.groups(fitted, fitted.preprocessor.expand(cells) if x is None else x, risk_logit)
        return self.of_groups(groups, fitted.preprocessor, cells)

    def of_groups(self, groups: np.ndarray, preprocessor: Preprocessor, cells: np.ndarray) -> np.ndarray:
        """Groups (rows,) -> kinds' numbers (rows,)."""
        member = np.full(len(cells), NONE)
        for kind in self:
            member[np.isin(groups, kind.groups)] = kind.number
        for rule, kind in self.overriding_rules:
            member[holds(rule, preprocessor, cells)] = kind.number
        return member

    def assign_part(self, fitted: Fitted, part: Part) -> np.ndarray:
        """As `assign`, a batch at a time, so that a large part's features are never all held."""
        return np.concatenate([self.assign(fitted, batch.cells) for batch in batches(part)])

    def rules_hold(self, preprocessor: Preprocessor, cells: np.ndarray) -> np.ndarray:
        """Where each kind's rule holds -> (rows, n_kinds)."""
        by_rule = np.zeros((len(cells), len(self)), bool)
        for place, kind in enumerate(self):
            by_rule[:, place] = kind.rule is not None and holds(kind.rule, preprocessor, cells)
        return by_rule

    @classmethod
    def from_stored(cls, record: dict[str, Any] | list[dict[str, Any]]) -> "Kinds":
        if isinstance(record, list):  # format 1
            directions = [Direction(old["motifs"], old["template"], old["offset"], old["threshold"]) for old in record]
            told = [{key: old[key] for key in ("name", "motifs", "marks", "share", "beta", "push")} for old in record]
            return cls([Kind(number, [number], **rest) for number, rest in enumerate(told)], ByDirection(directions))
        parts: dict[str, Any] = {key: [Kind(**kind) for kind in record[key]] for key in ("listed", "gone")}
        parts["membership"] = membership_from_stored(record["membership"])
        return cls(**record | parts)


def summarize(fitted: Fitted, kinds: Kinds) -> pd.DataFrame:
    """The paper's Table 4, with each kind's rule and figures.

    The largest kind is the principal one, and one under half its size is marginal.
    """
    lines: list[dict[str, Any]] = []
    for place, kind in enumerate(kinds):
        role = "marginal" if kind.share < kinds.listed[0].share / 2 else "secondary" if place else "principal"
        line = {"role": role, "size": len(kind.motifs), "share": kind.share, "motifs": " ".join(map(str, kind.motifs))}
        if kind.motifs:
            line["atom_count"], line["entropy"] = composition(fitted, kind.motifs)
            line["intensity"] = np.mean(kind.beta)
        lines.append(line | kind.figures)
    everyone = [*kinds, *kinds.gone]
    table = pd.DataFrame(
        [*lines, *({} for _ in kinds.gone)],
        columns=["role", "size", "atom_count", "entropy", "intensity", "share", "motifs", *FIGURES],
    ).astype(FIGURES)
    table.insert(0, "module", np.array([kind.number for kind in everyone], int))
    table.insert(1, "name", [kind.name for kind in everyone])
    table.insert(table.columns.get_loc("rule_precision"), "rule", [kind.rule for kind in everyone])
    if any(kind.status for kind in everyone):
        table["status"] = [kind.status for kind in everyone]
    return table

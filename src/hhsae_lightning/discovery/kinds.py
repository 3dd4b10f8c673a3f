"""The kinds of the rare event, which outputs call modules, and the rows that belong to each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.discovery.membership import NONE, ByDirection, Direction
from hhsae_lightning.discovery.profiles import composition
from hhsae_lightning.errors import UserError
from hhsae_lightning.fitted import Fitted

__all__ = ["NONE", "Kind", "Kinds", "summarize"]
BATCH_ROWS = 20_000


@dataclass(frozen=True)
class Kind:
    number: int
    groups: list[int]  # of the membership
    name: str = ""
    rule: str | None = None  # a SQL condition
    motifs: list[int] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)  # the features that set its rows apart, most of all first
    share: float = 0.0  # of the cohort's training rows
    beta: list[float] = field(default_factory=list)  # each motif's mean activation over the cohort (Eq. 4)
    push: list[float] = field(default_factory=list)  # (n_features,): its cohort rows' mean, less the background's


@dataclass(frozen=True)
class Kinds:
    """Iterates over its kinds, the largest first. Their numbers need not be 0 to n - 1."""

    listed: list[Kind] = field(default_factory=list)
    membership: ByDirection = field(default_factory=lambda: ByDirection([]))

    def __iter__(self) -> Iterator[Kind]:
        return iter(self.listed)

    def __len__(self) -> int:
        return len(self.listed)

    @property
    def numbers(self) -> list[int]:
        return [kind.number for kind in self]

    def numbered(self, number: int) -> Kind:
        if number not in self.numbers:
            valid = ", ".join(map(str, sorted(self.numbers))) or "none, since no module was found"
            raise UserError(f"There is no module {number!r}. The valid ones are: {valid}.")
        return self.listed[self.numbers.index(number)]

    def places(self, member: np.ndarray) -> np.ndarray:
        """Kinds' numbers (rows,) -> their places in `listed`. NONE stays NONE."""
        return pd.Index(self.numbers, dtype=int).get_indexer(member)

    def assign(self, fitted: Fitted, cells: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
        """The number of each row's kind, or NONE -> (rows,). Give the features `x` of `cells` if you have them."""
        member = np.full(len(cells), NONE)
        groups = self.membership.groups(fitted, fitted.preprocessor.expand(cells) if x is None else x)
        for kind in self:
            member[np.isin(groups, kind.groups)] = kind.number
        return member

    def assign_part(self, fitted: Fitted, part: Part) -> np.ndarray:
        """As `assign`, a batch at a time, so that a large part's features are never all held."""
        batches = np.array_split(np.arange(len(part)), len(part) // BATCH_ROWS + 1)
        return np.concatenate([self.assign(fitted, part.select(rows).cells) for rows in batches])

    @classmethod
    def from_stored(cls, record: dict[str, Any] | list[dict[str, Any]]) -> "Kinds":
        if isinstance(record, list):  # format 1
            directions = [Direction(old["motifs"], old["template"], old["offset"], old["threshold"]) for old in record]
            told = [{key: old[key] for key in ("name", "motifs", "marks", "share", "beta", "push")} for old in record]
            return cls([Kind(number, [number], **rest) for number, rest in enumerate(told)], ByDirection(directions))
        directions = [Direction(**direction) for direction in record["membership"]["directions"]]
        return cls([Kind(**kind) for kind in record["listed"]], ByDirection(directions))


def summarize(fitted: Fitted, kinds: Kinds) -> pd.DataFrame:
    """The paper's Table 4. The largest kind is the principal one; one under half its size is marginal."""
    rows = []
    for place, kind in enumerate(kinds):
        role = "marginal" if kind.share < kinds.listed[0].share / 2 else "secondary" if place else "principal"
        facts = (len(kind.motifs), *composition(fitted, kind.motifs), np.mean(kind.beta), kind.share)
        rows.append((kind.number, kind.name, role, *facts, " ".join(map(str, kind.motifs))))
    columns = ["module", "name", "role", "size", "atom_count", "entropy", "intensity", "share", "motifs"]
    return pd.DataFrame(rows, columns=columns)

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from hhsae_lightning.errors import UserError, check_choice, check_range
from hhsae_lightning.model.parts import as_spec

PAPER_SETTINGS = ("resolution", "enriched_only", "membership", "merge_above")  # a change to one selects its method


@dataclass(frozen=True)
class DiscoverySettings:
    cohort: str | None = None  # a condition on columns, such as "Age > 65"; by default the positives
    method: str = "auto"  # cases; or the paper's leiden or spectral; auto is cases, unless one of theirs is set
    finder: Any = None  # your own way to cluster the cases, as a `_target_`; by default a graph of neighbours
    n_modules: int | None = None  # how many kinds there are, if you know; spectral takes 5 otherwise
    min_share: float = 0.03  # of the cohort's training rows, in a module
    min_lift: float | None = None  # a module takes in rows this much likelier to be cases: 1.65, or the paper's 2
    examples: str | None = None  # a column that names the kind of a few cases; never a feature
    keep: str | None = None  # the folder of an earlier model, whose kinds keep their numbers and names
    refits: int = 0  # measure stability by training again with this many other seeds, not by resampling
    max_rows: int = 200_000  # that the kinds are found in
    # The paper's modules
    resolution: float = 0.5  # leiden: the affinity that motifs of one module share
    enriched_only: bool = True  # use only motifs that are stronger in the cohort than outside it
    membership: str = "direction"  # of the row's residual; or activation, summed over the module's motifs
    merge_above: float = 0.7  # join modules whose directions have a higher cosine; 1 never does

    def __post_init__(self) -> None:
        object.__setattr__(self, "finder", as_spec(self.finder, "discovery.finder"))
        check_choice("discovery.method", self.method, ["auto", "cases", "leiden", "spectral"])
        check_choice("discovery.membership", self.membership, ["direction", "activation"])
        check_range(self, "discovery.", "resolution merge_above min_share", 0, 1)
        check_range(self, "discovery.", "min_lift refits", 0)
        check_range(self, "discovery.", "n_modules", 1)
        check_range(self, "discovery.", "max_rows", 1000)
        for name in ("examples", "finder"):
            if getattr(self, name) is not None and self.chosen_method != "cases":
                raise UserError(f"The paper's modules take no {name}. Add discovery.method=cases.")

        if self.finder is not None and self.n_modules is not None:
            raise UserError("A finder's clusters are neither joined nor split. Leave out discovery.n_modules.")

    def as_given_by(self, keys: Collection[str]) -> "DiscoverySettings":
        """A config that spells out every default of 0.2.0 has n_modules=5, which then meant nothing to this method."""
        spells_all = {"method", "n_modules", *PAPER_SETTINGS} <= set(keys) and "finder" not in keys
        return replace(self, n_modules=None) if spells_all and self.n_modules == 5 else self

    @property
    def chosen_method(self) -> str:
        """`method`, with auto worked out."""
        if self.method != "auto":
            return self.method
        changed = any(getattr(self, name) != getattr(DiscoverySettings, name) for name in PAPER_SETTINGS)
        return "leiden" if changed else "cases"

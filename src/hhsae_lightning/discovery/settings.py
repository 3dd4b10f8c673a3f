from dataclasses import dataclass

from hhsae_lightning.errors import UserError, check_choice, check_range


@dataclass(frozen=True)
class DiscoverySettings:
    cohort: str | None = None  # a condition on columns, such as "Age > 65"; by default the positives
    method: str = "auto"  # cases; or the paper's leiden or spectral; auto is cases, unless one of theirs is set
    min_share: float = 0.03  # of the cohort's training rows, in a module
    min_lift: float | None = None  # a module takes in rows this much likelier to be cases: 1.65, or the paper's 2
    examples: str | None = None  # a column that names the kind of a few cases; never a feature
    keep: str | None = None  # the folder of an earlier model, whose kinds keep their numbers and names
    refits: int = 0  # measure stability by training again with this many other seeds, not by resampling
    max_rows: int = 200_000  # that the kinds are found in

    # The paper's modules
    resolution: float = 0.5  # leiden: the affinity that motifs of one module share
    n_modules: int = 5  # spectral
    enriched_only: bool = True  # use only motifs that are stronger in the cohort than outside it
    membership: str = "direction"  # of the row's residual; or activation, summed over the module's motifs
    merge_above: float = 0.7  # join modules whose directions have a higher cosine; 1 never does

    def __post_init__(self) -> None:
        check_choice("discovery.method", self.method, ["auto", "cases", "leiden", "spectral"])
        check_choice("discovery.membership", self.membership, ["direction", "activation"])
        check_range(self, "discovery.", "resolution merge_above min_share", 0, 1)
        check_range(self, "discovery.", "min_lift refits", 0)
        check_range(self, "discovery.", "n_modules", 1)
        check_range(self, "discovery.", "max_rows", 1000)
        if self.examples is not None and self.by_cofiring:
            raise UserError("The paper's modules take no named examples. Add discovery.method=cases.")

    @property
    def lift(self) -> float:
        return self.min_lift if self.min_lift is not None else 2.0 if self.by_cofiring else 1.65

    @property
    def by_cofiring(self) -> bool:
        """Whether the kinds are the paper's modules, of motifs that fire together."""
        if self.method != "auto":
            return self.method != "cases"
        theirs = ("resolution", "enriched_only", "membership", "merge_above")
        return any(getattr(self, name) != getattr(DiscoverySettings, name) for name in theirs)

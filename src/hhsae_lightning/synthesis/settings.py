from dataclasses import dataclass, field
from numbers import Real

from hhsae_lightning.errors import UserError, check_choice, check_range

HOME = "hhsae_lightning.synthesis"
GENERATORS = {
    "sampler": f"{HOME}.generators.Sampler",
    "steered": f"{HOME}.generators.Steered",
    "screened": f"{HOME}.generators.Screened",
    "paper": f"{HOME}.generators.Literal",
    "duplicates": f"{HOME}.generators.Duplicates",
    "class_weights": f"{HOME}.generators.ClassWeights",
    "smote": f"{HOME}.baselines.Smote",
    "ctgan": f"{HOME}.baselines.Ctgan",
    "tvae": f"{HOME}.baselines.Tvae",
    "tabdiff": f"{HOME}.baselines.TabDiff",
}


@dataclass(frozen=True)
class SynthesisSettings:
    recipe: str = "steered"  # what task=sample uses: steered or paper
    candidates: int = 4  # proposed for a row that is screened
    moved_share: float = 0.2  # of a kind's rows that start as ordinary carriers; the rest mix its own
    case_share: float = 0.6  # of the parents that are known cases, where carriers have labels
    power: float = 2.0  # parents and candidates are drawn in proportion to their risk, to this power
    conditions: list[str] = field(default_factory=list)  # your own relations, as SQL that every row must meet
    ignore: list[str] = field(default_factory=list)  # relations to switch off: by name, by type, or `all`
    repeats: bool = True  # whether the rows that are added for training may repeat real cases

    # Table 3
    generators: list[str] = field(default_factory=lambda: ["sampler", "steered", "duplicates", "class_weights"])
    classes: dict[str, str] = field(default_factory=lambda: dict(GENERATORS))
    classifiers: list[str] = field(default_factory=lambda: ["logistic", "lightgbm"])
    rows: int = 20_000
    runs: int = 10
    max_rows: int = 100_000  # real rows of each split
    budget_seconds: float | None = 180.0  # to fit CTGAN, TVAE or TabDiff; None trains them as published
    negatives: int = 1000  # that those three see within a budget, beside all the positives

    def __post_init__(self) -> None:
        check_choice("synthesis.recipe", self.recipe, ["steered", "paper"])
        for name in self.generators:
            check_choice("synthesis.generators", name, self.classes)
        for name in self.classifiers or [""]:
            check_choice("synthesis.classifiers", name, ["logistic", "lightgbm", "lightgbm_regularised"])
        for name in ("conditions", "ignore"):
            given = getattr(self, name)
            if isinstance(given, str) or not all(isinstance(item, str) for item in given):
                raise UserError(f"synthesis.{name} must be a list of texts, and is {given!r}.")
        check_range(self, "synthesis.", "candidates rows runs negatives", 1)
        check_range(self, "synthesis.", "power budget_seconds", 0)
        check_range(self, "synthesis.", "case_share", 0, 0.99)
        check_range(self, "synthesis.", "moved_share", 0, 1)
        check_range(self, "synthesis.", "max_rows", 1000)


@dataclass(frozen=True)
class Knobs:
    module: int | None = None  # by default each in its share of the training positives
    intensity: float | None = None  # 1 is as far from the background as the module's real cases
    atoms: dict[int, float] = field(default_factory=dict)  # activation to add to single atoms, or to take away

    @property
    def strength(self) -> float:
        return 1.0 if self.intensity is None else self.intensity

    def check(self, n_atoms: int) -> None:
        check_range(self, "", "intensity", 0, 100)
        for atom, amount in self.atoms.items():
            if atom not in range(n_atoms):
                raise UserError(f"There is no atom {atom!r}. The valid ones are 0 to {n_atoms - 1}.")
            if not (isinstance(amount, Real) and abs(amount) <= 1000):
                raise UserError(f"Atom {atom} cannot be turned by {amount}. Give a number from -1000 to 1000.")

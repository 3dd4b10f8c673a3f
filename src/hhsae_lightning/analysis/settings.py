"""The settings of a whole run: a fit, and the analyses of its model."""

from dataclasses import dataclass, field

from hhsae_lightning.decisions.costs import CostSettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.paper.settings import ProbeSettings, SubtypeSettings
from hhsae_lightning.pipeline.model import check_threshold
from hhsae_lightning.pipeline.recipe import Recipe
from hhsae_lightning.synthesis.settings import SynthesisSettings


@dataclass(frozen=True)
class ReportSettings:
    map: bool = False  # draw a map of single rows
    rows: bool = True  # False leaves everything that shows single rows out of the report and the run folder


@dataclass(frozen=True)
class RunSettings(Recipe):
    probes: ProbeSettings = field(default_factory=ProbeSettings)
    subtypes: SubtypeSettings = field(default_factory=SubtypeSettings)
    synthesis: SynthesisSettings = field(default_factory=SynthesisSettings)
    report: ReportSettings = field(default_factory=ReportSettings)
    costs: CostSettings = field(default_factory=CostSettings)
    threshold: float | None = None  # the risk from which a row is flagged; by default the costs choose it

    @property
    def decides(self) -> bool:
        """Whether costs, a threshold or constraints are given."""
        return bool(self.costs.given or self.threshold or self.risk.ordered)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_threshold(self.threshold)
        if self.decides and not self.wants("risk"):
            raise UserError("Costs, a threshold and constraints need a risk score. Add risk to stages.")
        if "screened" in self.synthesis.generators and self.wants("synthesis") and not self.wants("risk"):
            raise UserError("The generator 'screened' needs the risk stage. Add risk to stages.")

    def wants(self, stage: str) -> bool:
        """Synthesis steers the kinds, and subtypes are scored against them, so both bring discovery with them."""
        return stage in self.stages or (stage == "discovery" and ("synthesis" in self.stages or self.subtypes.wanted))

"""The settings of a whole run: a fit, and the analyses of its model."""

from dataclasses import dataclass, field

from hhsae_lightning.errors import UserError
from hhsae_lightning.paper.settings import ProbeSettings, SubtypeSettings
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if "screened" in self.synthesis.generators and self.wants("synthesis") and not self.wants("risk"):
            raise UserError("The generator 'screened' needs the risk stage. Add risk to stages.")

    def wants(self, stage: str) -> bool:
        """Synthesis steers the kinds, and subtypes are scored against them, so both bring discovery with them."""
        return stage in self.stages or (stage == "discovery" and ("synthesis" in self.stages or self.subtypes.wanted))

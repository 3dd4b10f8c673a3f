"""The settings of a fit: which stages run, and how."""

from dataclasses import dataclass, field

from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.errors import check_choice, check_range
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.risk.settings import RiskSettings

STAGES = ["probes", "discovery", "risk", "synthesis", "report"]


@dataclass(frozen=True)
class Recipe:
    seed: int = 0
    stages: list[str] = field(default_factory=lambda: ["discovery", "risk", "report"])
    model: ModelSettings = field(default_factory=ModelSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    discovery: DiscoverySettings = field(default_factory=DiscoverySettings)
    risk: RiskSettings = field(default_factory=RiskSettings)

    def __post_init__(self) -> None:
        for stage in self.stages:
            check_choice("stages", stage, STAGES)
        check_range(self, "", "seed", 0, 2**31 - 1)

    def wants(self, stage: str) -> bool:
        return stage in self.stages

    @property
    def is_one_network(self) -> bool:
        """Whether the network that is tuned on the label gives the kinds too. A cohort or the paper needs another."""
        return not self.discovery.is_cofiring and not (self.wants("discovery") and self.discovery.cohort)

    @property
    def is_for_risk(self) -> bool:
        """Whether the autoencoder is only the start of the tuned network, and nothing looks at it for itself."""
        return self.is_one_network and self.wants("risk") and not self.wants("probes")

from dataclasses import dataclass, field

from hhsae_lightning.errors import UserError, check_choice, check_range


@dataclass(frozen=True)
class ProbeSettings:
    """LightGBM on the raw features is always added."""

    kinds: list[str] = field(default_factory=lambda: ["linear"])
    fit_on: list[str] = field(default_factory=lambda: ["train"])  # test_cv uses test labels, as the paper does
    max_rows: int = 60_000  # of each split

    def __post_init__(self) -> None:
        for kind in self.kinds:
            check_choice("probes.kinds", kind, ["linear", "forest", "lightgbm"])
        for protocol in self.fit_on:
            check_choice("probes.fit_on", protocol, ["train", "test_cv"])
        check_range(self, "probes.", "max_rows", 1000)
        if not self.kinds or not self.fit_on:
            raise UserError("probes.kinds and probes.fit_on cannot be empty. To skip the probes, change stages.")

from dataclasses import dataclass, field

from hhsae_lightning.data.splits import listed
from hhsae_lightning.errors import UserError, check_range
from hhsae_lightning.reading.cells import fold


@dataclass(frozen=True)
class RiskSettings:
    n_atoms: int = 64  # the most that the risk reads; three quarters as many fresh ones join the dictionary
    k_atoms: int | None = None  # the most that one row may have
    steps: int = 3000  # fewer on small tables
    lr: float = 2e-2
    l1: float = 2e-4  # keeps each atom to a few columns
    reconstruction: float = 0.3  # the weight of the autoencoder's own loss while it is tuned
    lessons: int = 150_000  # mixed rows that the teacher labels; fewer on small or wide tables
    max_rows: int = 150_000  # of each split; cases are kept first
    knots: int = 96  # of all the columns' curves together; 0 makes every curve a line
    network: bool = True  # false is a control: all atoms start at random, and rebuild nothing
    increasing: list[str] = field(default_factory=list)  # columns in which a higher value never lowers the risk
    decreasing: list[str] = field(default_factory=list)  # and those in which it never raises it

    @property
    def ordered(self) -> list[str]:
        return [*self.increasing, *self.decreasing]

    def __post_init__(self) -> None:
        vars(self).update(increasing=listed(self.increasing), decreasing=listed(self.decreasing))
        if both := [name for name in self.increasing if fold(name) in map(fold, self.decreasing)]:
            raise UserError(f"{both[0]!r} is in both risk.increasing and risk.decreasing. Keep it in one.")
        check_range(self, "risk.", "n_atoms k_atoms steps lessons", 1)
        check_range(self, "risk.", "lr", 0, above=True)
        check_range(self, "risk.", "l1 knots reconstruction", 0)
        check_range(self, "risk.", "max_rows", 1000)
        if self.k_atoms is not None and self.k_atoms > self.n_atoms:
            raise UserError(f"risk.k_atoms ({self.k_atoms}) is above risk.n_atoms ({self.n_atoms}). Lower it.")

from dataclasses import dataclass

from hhsae_lightning.errors import UserError, check_range


@dataclass(frozen=True)
class RiskSettings:
    n_atoms: int = 64  # the busiest atoms of the network are copied, and tuned
    k_atoms: int = 8
    steps: int = 3000  # fewer on small tables
    lr: float = 1e-2
    l1: float = 1e-4  # keeps each atom to a few features
    lessons: int = 150_000  # rows that the teacher labels; fewer on small or wide tables
    max_rows: int = 150_000  # of each split

    def __post_init__(self) -> None:
        check_range(self, "risk.", "n_atoms k_atoms steps lessons", 1)
        check_range(self, "risk.", "lr", 0, above=True)
        check_range(self, "risk.", "l1", 0)
        check_range(self, "risk.", "max_rows", 1000)
        if self.k_atoms > self.n_atoms:
            raise UserError(f"risk.k_atoms ({self.k_atoms}) is above risk.n_atoms ({self.n_atoms}). Lower it.")

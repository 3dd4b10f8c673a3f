"""`data=payments`: SIMULATED card payments with four kinds of fraud that a person can recognise. The demo's table."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hhsae_lightning.data.module import DataModule
from hhsae_lightning.data.settings import DataSettings
from hhsae_lightning.data.table import Table
from hhsae_lightning.errors import check_range
from hhsae_lightning.reading.labels import Label

SHARES = {"night spree": 0.012, "new account abroad": 0.009, "card testing": 0.007, "account takeover": 0.005}
SHOPS = ["grocery", "fuel", "restaurant", "clothing", "electronics", "travel"]


@dataclass(frozen=True)
class PaymentsSettings(DataSettings):
    rows: int = 12_000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "data.", "rows", 1000)


def simulate(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The payments, and each one's kind of fraud (rows,), or "honest". Honest rows show every mark too, but rarely."""
    random = np.random.default_rng([seed, 4])
    kind = random.choice([*SHARES, "honest"], rows, p=[*SHARES.values(), 1 - sum(SHARES.values())])
    night, abroad, testing, takeover = (kind == name for name in SHARES)
    wealth = random.normal(size=rows)
    frame = pd.DataFrame(
        {
            "amount": np.exp(random.normal(3.6 + 0.4 * wealth + 2.2 * night - 2.5 * testing, 0.7)).round(2),
            "hour": random.normal(np.where(night, 3, 14), np.where(night, 1.2, 4.5)).round() % 24,
            "account_days": np.ceil(random.exponential(np.where(abroad, 15, 900))),
            "country": np.where(abroad | (random.random(rows) < 0.08), "abroad", "home"),
            "payments_last_hour": random.poisson(np.where(testing, 6, 0.6)),
            "failed_logins": random.poisson(np.where(takeover, 4, 0.2)),
            "device": np.where(takeover | (random.random(rows) < 0.1), "new", "known"),
            "shop": random.choice(SHOPS, rows, p=[0.3, 0.2, 0.2, 0.15, 0.1, 0.05]),
            "credit_limit": np.exp(random.normal(8 + 0.5 * wealth, 0.3)).round(-2),
            "income": np.exp(random.normal(10.5 + 0.4 * wealth, 0.2)).round(-2),
            "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 85, rows)),
        }
    )
    return frame, kind


class PaymentsDataModule(DataModule):
    Settings = PaymentsSettings
    settings: PaymentsSettings

    def read(self) -> Table:
        frame, kind = simulate(self.settings.rows, self.seed)
        y, hidden = (kind != "honest").astype(np.int64), pd.DataFrame({"true_kind": kind})
        table = Table.from_cells(self.settings.name or "payments", frame, y, Label("fraud", 1), hidden, self.settings)
        return replace(table, simulated=True)

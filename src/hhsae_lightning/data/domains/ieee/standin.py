"""A SIMULATED pair of files in the layout of Kaggle's IEEE-CIS download."""

from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.writing import write_table

DOMAINS = ["mail.example", "post.example", "web.example", "net.example"]


def numbered(prefix: str, last: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(1, last + 1)]


def write_standin(folder: Path, rows: int) -> None:
    """Counts share a low-rank background. Each of four kinds of fraud raises a few of them."""
    random = np.random.default_rng(0)
    product = random.choice(list("WCRHS"), rows, p=[0.6, 0.25, 0.06, 0.06, 0.03])
    fraud = random.random(rows) < np.where(product == "W", 0.04, 0.1)
    counts = [*numbered("C", 14), *numbered("D", 15), *numbered("V", 339)]
    level = random.standard_normal((rows, 8), np.float32) + 0.4 * (product == "C")[:, None].astype(np.float32)
    latent = level @ random.normal(0, 0.25, (8, len(counts))).astype(np.float32)
    latent += 0.5 * random.standard_normal(latent.shape, np.float32)
    kinds = 1.2 * (random.random((4, len(counts))) < 0.025)
    latent[fraud] += kinds[random.integers(4, size=fraud.sum())] * random.uniform(0, 1.3, (fraud.sum(), 1))
    values = pd.DataFrame(np.floor(np.exp(latent)), columns=counts)

    def pick(levels: list, gaps: float = 0.0) -> pd.Series:
        weights = 1 / np.arange(1, len(levels) + 1)
        return pd.Series(random.choice(levels, rows, p=weights / weights.sum())).mask(random.random(rows) < gaps)

    # As in the real files, whole blocks are filled for one product and empty for another.
    values.loc[product == "W", counts[-60:]] = np.nan
    values.loc[product == "C", numbered("V", 11)] = np.nan
    ids = 2_987_000 + np.arange(rows)
    head = {
        "TransactionID": ids,
        "isFraud": fraud.astype(int),
        "TransactionDT": 86_400 + np.cumsum(random.integers(1, 50, rows)),
        "TransactionAmt": np.exp(random.normal(4.3 + 0.3 * fraud, 0.9)).round(2),
        "ProductCD": product,
        **{f"card{n}": pick(list(range(100, 100 + size)), 0.01) for n, size in ((1, 900), (2, 200), (3, 8))},
        "card4": pick(["visa", "mastercard", "american express", "discover"]),
        "card5": pick(list(range(100, 140))),
        "card6": pick(["debit", "credit"]),
        "addr1": pick(list(range(100, 180)), 0.12),
        "addr2": pick([87, 60, 96], 0.12),
        "dist1": pick(list(range(300)), 0.6),
        "dist2": pick(list(range(300)), 0.93),
        "P_emaildomain": pick(DOMAINS, 0.2),
        "R_emaildomain": pick(DOMAINS, 0.8),
    }
    flags = {name: pick(["M0", "M1", "M2"] if name == "M4" else ["T", "F"], 0.5) for name in numbered("M", 9)}
    parts = [pd.DataFrame(head), values[counts[:29]], pd.DataFrame(flags), values[counts[29:]]]
    write_table(folder / "train_transaction.csv", pd.concat(parts, axis=1))

    identity = {
        "TransactionID": ids,
        **{f"id_{n:02}": pick(list(range(50)) if n < 12 else ["Found", "New"], 0.3) for n in range(1, 39)},
        "DeviceType": pick(["desktop", "mobile"], 0.02),
        "DeviceInfo": pick(["Windows", "iOS Device", "MacOS"], 0.16),
    }
    write_table(folder / "train_identity.csv", pd.DataFrame(identity)[product != "W"])

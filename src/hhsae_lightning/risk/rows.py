"""The rows that the network is tuned on."""

from dataclasses import dataclass, replace

import numpy as np

from hhsae_lightning.data.rows import Rows, step_share
from hhsae_lightning.model.autoencoder import Autoencoder
from hhsae_lightning.risk.settings import RiskSettings

CASE_SHARE = 0.2  # of the draws go to the rarer class, which matters most
USUAL_FLOATS, USUAL_ROWS = 2_400_000, (40_000, 60_000)  # of the mixed rows: a narrow table affords more
MOST_FLOATS = 60_000_000  # of the mixed rows' inputs


def draw_chances(train: Rows, case_share: float = CASE_SHARE) -> np.ndarray:
    """How likely each row (rows,) is to be drawn."""
    everyone = train.weights / train.weights.sum()
    rare = everyone * (train.y == (everyone @ train.y < 0.5))
    return (1 - case_share) * everyone + case_share * rare / rare.sum()


def mixed_rows(
    train: Rows, owners: np.ndarray, count: int, random: np.random.Generator, case_share: float
) -> np.ndarray:
    """Training rows with up to half of their columns taken from another row -> (count, n_features).

    `owners` (n_features,) is each feature's column.
    """
    rows = np.empty((count, train.x.shape[1]), np.float32)
    pairs = random.choice(len(train.y), (count, 2), p=draw_chances(train, case_share))
    blocks = count // 4096 + 1
    for block, pair in zip(np.array_split(rows, blocks), np.array_split(pairs, blocks), strict=True):
        swapped = random.random((len(block), owners.max() + 1), np.float32) < 0.5 * random.random((len(block), 1))
        block[:] = np.where(swapped[:, owners], train.x[pair[:, 1]], train.x[pair[:, 0]])
    return rows


@dataclass(frozen=True)
class TuningRows:
    """Rows in random order, so that any slice is a fair batch."""

    mixed: np.ndarray  # (rows, n_features): training rows that took some of their columns from another
    real: Rows  # training rows, with the rarer class drawn more often
    residual: np.ndarray  # of the real rows
    owners: np.ndarray  # (n_features,): each feature's column

    @classmethod
    def draw(
        cls,
        autoencoder: Autoencoder,
        owners: np.ndarray,
        train: Rows,
        settings: RiskSettings,
        random: np.random.Generator,
        case_share: float = CASE_SHARE,
        residual_share: float = 0.0,
    ) -> "TuningRows":
        rows, width = train.x.shape
        wanted = max(3 * rows, min(100 * rows, round(np.clip(USUAL_FLOATS / width, *USUAL_ROWS) * step_share(width))))
        count = min(settings.lessons, wanted, MOST_FLOATS // (width + settings.knots))
        mixed, chosen = mixed_rows(train, owners, count, random, case_share), random.random(count) < residual_share
        if chosen.any():  # swapped columns break a strong background, so these rows mix only what it leaves
            residual = autoencoder.residual(train.x)
            mixed[chosen] = mixed_rows(replace(train, x=residual), owners, chosen.sum(), random, case_share)
            mixed[chosen] += (train.x - residual)[random.integers(rows, size=chosen.sum())]
        real = train.select(random.choice(rows, count // 2 + 1, p=draw_chances(train)))
        return cls(mixed, real, autoencoder.residual(real.x), owners)

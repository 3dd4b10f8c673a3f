"""Train a network on a data set. Apart from `fitted.py`, so that using a model never imports Lightning."""

from pathlib import Path

import torch
from lightning.pytorch.loggers import Logger

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.model.module import Rows
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.model.training import Trained, train

VALIDATION_ROWS = 2048  # for the training curves only


def fit_network(
    data: Dataset,
    settings: ModelSettings,
    options: TrainerSettings,
    seed: int,
    logger: Logger | None = None,
    checkpoint: Path | None = None,
) -> tuple[Fitted, Trained]:
    def rows(part: Part) -> Rows:
        return Rows(torch.from_numpy(part.x), torch.tensor(part.y))

    val = data.val.sample(VALIDATION_ROWS, seed)
    trained = train(settings, options, rows(data.train), rows(val), seed, logger, checkpoint)
    return Fitted(data.preprocessor, trained.network), trained

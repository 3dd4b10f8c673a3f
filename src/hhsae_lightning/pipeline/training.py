"""Train the autoencoder on a data set."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
from lightning import Callback, LightningDataModule

from hhsae_lightning.data.batches import epoch_length
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.module import DataModule, rows_of, training_batches
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.module import HHSAEModule
from hhsae_lightning.model.sizing import choose_shape, for_vectors
from hhsae_lightning.model.training import Loggers, train
from hhsae_lightning.pipeline.recipe import Recipe
from hhsae_lightning.threads import torch_on_one_thread

VALIDATION_ROWS = (512, 2048)  # for the curves, and for callbacks: between these, an eighth of an epoch's rows
# On plain columns, more steps in an epoch or more atoms before the tuning add nothing to the risk or the kinds.
BRIEF_STEPS, BRIEF_ATOMS = 10, 64
LIGHT_WORK = 1e11  # rows seen x weights, below which a second thread does not help


def train_autoencoder(
    data: Dataset,
    recipe: Recipe,
    logger: Loggers = None,
    checkpoint: Path | None = None,
    callbacks: Sequence[Callback] = (),
    datamodule: LightningDataModule | None = None,
) -> HHSAEModule:
    """`datamodule` is where `data` came from. If it is a subclass of ours, it may draw the training batches itself."""
    settings, options, seed = recipe.model, recipe.trainer, recipe.seed
    settings = for_vectors(settings, data.training_rows) if data.preprocessor.uncut else settings
    shape = choose_shape(settings, len(data.preprocessor.features), n_rows=len(data.train))
    is_start = recipe.is_for_risk and data.table.is_labelled and not data.preprocessor.has_vectors
    if settings.epoch_steps == "auto" and is_start:
        n_atoms = settings.n_atoms or min(shape.n_atoms, max(BRIEF_ATOMS, shape.n_features // 2, shape.k_atoms))
        settings = replace(settings, epoch_steps=BRIEF_STEPS, n_atoms=n_atoms)
        options = replace(options, fused=bool(options.fused))  # compiling would take longer than the training
    draws = isinstance(datamodule, DataModule) and type(datamodule).train_dataloader is not DataModule.train_dataloader
    batches = datamodule.train_dataloader() if datamodule is not None and draws else rows_of(data.train)
    if data.table.stream is not None and not draws:
        batches = training_batches(data, settings.batch_size, settings.epoch_steps, seed)
    epoch = epoch_length(settings.epoch_steps, data.training_rows, shape.n_features, settings.batch_size)
    val = rows_of(data.val.sample(int(np.clip(epoch * settings.batch_size // 8, *VALIDATION_ROWS)), seed))
    seen = (options.max_steps or settings.epochs * epoch) * settings.batch_size
    is_light = seen * 2 * shape.n_atoms * (shape.n_features + shape.n_motifs) < LIGHT_WORK
    with torch_on_one_thread() if is_light and options.processes == 1 else nullcontext():
        return train(settings, options, batches, val, seed, logger, checkpoint, callbacks)


def dataset_behind(module: HHSAEModule, datamodule: DataModule) -> Dataset:
    """The rows that the later stages take, for a module that the user trained."""
    if not isinstance(module, HHSAEModule) or not isinstance(datamodule, DataModule):
        raise UserError(
            "The later stages need an HHSAEModule, and the DataModule of this package that it was trained on, "
            "which knows the columns. For rows in memory, train on TableDataModule(frame=..., label=...)."
        )
    if not module.class_weights.any():
        raise UserError("The module has not been trained. Call Trainer().fit(module, datamodule=data) first.")
    data = datamodule.encoded(module.settings.one_hot, module.settings.missing_flags)
    ours, theirs = len(data.preprocessor.features), module.network.shape.n_features
    if ours != theirs:
        raise UserError(
            f"The module was trained on {theirs} features, and this DataModule gives {ours}. "
            "Pass one with the file, settings and seed that the module was trained on."
        )
    return data

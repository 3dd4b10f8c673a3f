"""The base of every data set: a `Source` whose rows come in batches."""

from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightning import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from hhsae_lightning.data.batches import OrderedBatches, ShuffledBatches, StreamedBatches, collect
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.source import UNATTACHED, Source
from hhsae_lightning.data.splits import Split
from hhsae_lightning.data.table import Table
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.labels import Label


def rows_of(part: Part) -> Rows:
    return Rows(part.x, part.y, part.weights)


def training_batches(data: Dataset, batch_size: int, steps: int | str | None, seed: int) -> ShuffledBatches:
    """Where the table is a sample of a file of vectors, they come from all of it but the rows that are held out."""
    rows, stream, column = rows_of(data.train), data.table.stream, data.preprocessor.uncut
    if stream is None or column is None:
        return ShuffledBatches(rows, batch_size, steps, seed)
    held = np.sort(np.r_[data.val.places, data.test.places])
    before, centre, scale = held - np.arange(len(held)), column.centre.astype(np.float32), float(column.axes[0, 0])

    def read(numbers: np.ndarray) -> np.ndarray:
        vectors = (stream[numbers + np.searchsorted(before, numbers, "right")] - centre) * scale
        vectors[~np.isfinite(vectors.sum(1))] = 0  # a gap
        return vectors

    return StreamedBatches(rows, batch_size, steps, seed, data.training_rows, read)


class DataModule(Source, LightningDataModule):
    """Reads, splits and scales a table. Subclass it with a `read`, and with its own `Settings` if it has any.

    The keywords are the `data.*` settings. Under a Trainer, the HHSAEModule's `one_hot`, `missing_flags`,
    `batch_size` and `epoch_steps` shape the features and the batches.
    """

    def of_model(self, name: str) -> Any:
        """A setting of the module that is being trained."""
        module = self.trainer and self.trainer.lightning_module
        if name == "batch_size" and name in getattr(module, "hparams", ()):
            return module.hparams[name]  # type: ignore[union-attr]  # where Lightning's Tuner leaves its choice
        return getattr(getattr(module, "settings", None), name, UNATTACHED[name])

    def measure(self, rebuild: Callable[[np.ndarray], np.ndarray]) -> dict[str, float]:
        """A data set's own figures for a run with no label. `rebuild` puts its vectors through the autoencoder."""
        return {}

    def setup(self, stage: str) -> None:
        self.encoded(self.of_model("one_hot"), self.of_model("missing_flags"))

    def train_dataloader(self) -> Iterable:
        seed = getattr(self.trainer and self.trainer.lightning_module, "seed", self.seed)
        return training_batches(self.dataset, self.of_model("batch_size"), self.of_model("epoch_steps"), seed)

    def val_dataloader(self) -> Iterable:
        return OrderedBatches(rows_of(self.dataset.val))

    def test_dataloader(self) -> Iterable:
        return OrderedBatches(rows_of(self.dataset.test))

    def predict_dataloader(self) -> Iterable:
        """The test rows."""
        return self.test_dataloader()


def dataset_of(
    data: LightningDataModule,
    one_hot: bool = True,
    missing_flags: bool = True,
    hide: Mapping[str, str] | None = None,
    ordered: Collection[str] = (),
) -> Dataset:
    """The rows of one of our DataModules, or of any other whose batches are `(x, y)`, split as its loaders are."""
    if isinstance(data, DataModule):
        return data.prepare(one_hot, missing_flags, hide, ordered)
    name = type(data).__name__
    if not isinstance(data, LightningDataModule):
        raise UserError(f"{name} is not a LightningDataModule.")
    if not all(is_overridden(loader, data) for loader in ("train_dataloader", "val_dataloader")):
        raise UserError(f"{name} needs a train_dataloader and a val_dataloader.")
    data.prepare_data()
    data.setup("fit")
    parts = [collect(data.train_dataloader()), collect(data.val_dataloader())]
    if is_overridden("test_dataloader", data):
        data.setup("test")
        parts.append(collect(data.test_dataloader()))
    features = pd.DataFrame(np.concatenate([part.x for part in parts], dtype=float)).add_prefix("x")
    y = np.concatenate([part.y for part in parts])
    part_of = np.repeat(range(len(parts)), [len(part.y) for part in parts])
    # A shuffled loader gives another order each time, and one seed must give one result.
    order = np.lexsort((y, pd.util.hash_pandas_object(features, index=False), part_of))
    table = Table(name, features.iloc[order].reset_index(drop=True), y[order], Label("y", 1), features[[]])
    table = table.with_digest()
    for setting, column in (hide or {}).items():
        table = table.hiding(column, setting)
    split = Split(*(np.flatnonzero(part_of == place) for place in range(3)))
    for title, rows in zip(Split._fields, split, strict=True):
        if len(rows) and len(set(table.y[rows])) < 2:
            raise UserError(f"The {title}_dataloader of {name} needs rows of both classes, with y of 0 and of 1.")
    return Dataset.prepare(table, split, one_hot, missing_flags, ordered)


def existing_folder(root: str, wanted: str) -> Path:
    folder = Path(root).expanduser()
    if not folder.is_dir():
        raise UserError(f"data.root={root} is not a folder. Point it at {wanted}.")
    return folder

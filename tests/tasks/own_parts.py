"""What a user might write outside the package."""

import os
import signal
from pathlib import Path

import torch
from lightning import Callback, LightningDataModule
from torch.utils.data import DataLoader, TensorDataset, random_split


class Spy(Callback):
    """Notes what the Trainer really does."""

    seen = None

    def on_train_start(self, trainer, module):
        Spy.seen = {"optimizer": type(trainer.optimizers[0]), "rates": [], "moves": [], "bf16": False}
        module.network.register_forward_hook(self.note_precision)

    def note_precision(self, *_):
        Spy.seen["bf16"] |= torch.is_autocast_enabled("cpu")

    def on_train_epoch_start(self, trainer, module):
        Spy.seen["rates"].append(float(trainer.optimizers[0].param_groups[0]["lr"]))

    def on_train_batch_end(self, trainer, module, *_):
        gradients = [weight.grad.flatten() for weight in module.parameters() if weight.grad is not None]
        Spy.seen["moves"].append(float(torch.cat(gradients).norm()) if gradients else 0.0)


class StopIf(Callback):
    """Sends its own process SIGTERM in the second epoch, if the file `marker` exists."""

    def __init__(self, marker):
        self.marker = Path(marker)

    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 1 and self.marker.exists():
            self.marker.unlink()
            os.kill(os.getpid(), signal.SIGTERM)


class Loaders(LightningDataModule):
    """SIMULATED rows, and nothing of the package's."""

    def __init__(self, rows):
        super().__init__()
        y = (torch.rand(rows) < 0.1).long()
        self.parts = random_split(TensorDataset(torch.randn(rows, 7) + 2 * y[:, None], y), [0.75, 0.25])

    def train_dataloader(self):
        return DataLoader(self.parts[0], batch_size=50, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.parts[1], batch_size=50)

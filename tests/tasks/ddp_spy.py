"""The command line, but each process writes its batches and final weights to the working folder."""

import json
import sys
from pathlib import Path

from hhsae_lightning.__main__ import main
from hhsae_lightning.model.module import HHSAEModule

batches, step = [], HHSAEModule.training_step


def training_step(self, batch, batch_idx):
    batches.append(batch[0].sum(1).tolist())
    return step(self, batch, batch_idx)


def on_train_end(self):
    weights = [weight.tolist() for weight in self.network.parameters()]
    Path(f"rank{self.global_rank}.json").write_text(json.dumps({"batches": batches, "weights": weights}))


HHSAEModule.training_step, HHSAEModule.on_train_end = training_step, on_train_end
sys.exit(main())

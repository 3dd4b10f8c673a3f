"""The LightningModule: the network and its loss, for any Trainer, and any batches of `(x, y)` or of `x`."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from hhsae_lightning.data.batches import Batches, as_batch, collect
from hhsae_lightning.errors import UserError, check_choice
from hhsae_lightning.model import loss, metrics, parts, sizing
from hhsae_lightning.model.devices import BF16_FROM, has_fast_bf16
from hhsae_lightning.model.metrics import Diagnostics, MetricsModule
from hhsae_lightning.model.network import Network, Output, Shape, spec_of
from hhsae_lightning.model.optimizers import make_optimizer, make_scheduler
from hhsae_lightning.model.settings import KEYS, PARTS, ModelSettings
from hhsae_lightning.model.stepper import Stepper

SIZING_ROWS = 200_000  # of a DataLoader, to size the network by
SIZES = [field.name for field in fields(Shape)][:6]


class SizeFirst(Callback):
    """Builds the network ahead of the other callbacks' `setup`, in which they may copy it or freeze parts of it."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        pl_module.size_from_trainer(stage)  # type: ignore[operator]
        trainer.callbacks = [other for other in trainer.callbacks if other is not self]  # type: ignore[attr-defined]


def refresh_sizes(module: "HHSAEModule", *_: Any) -> None:
    """Weight averaging also averages buffers, and may round these integers down."""
    if hasattr(module, "network"):
        module.sizes = module.sizes.new_tensor(astuple(module.shape)[: len(SIZES)])


class HHSAEModule(MetricsModule):
    """The HH-SAE and its four-part loss. A batch is `(x, y)`: scaled rows, and 1 for the rare event.

    The keywords are the `model.*` settings. Sizes that are left out follow the training rows, so `network` exists
    once fitting starts, or at once if `n_features` is given. `seed` follows `seed_everything` unless it is given.
    `fused` is `trainer.fused`. After fitting, `step_path` and `step_reason` say which step ran and why, and
    `history` has a record for each epoch.
    """

    sizes: Tensor  # the network's SIZES, so that a state dict is enough to rebuild it
    class_weights: Tensor  # (2,): of a positive row for the atoms and the motifs; zero until rows have been seen

    def __init__(
        self, n_features: int | None = None, *, seed: int | None = None, fused: bool | None = None, **settings: Any
    ) -> None:
        super().__init__()
        for name in settings:
            check_choice("A keyword of HHSAEModule", name, KEYS)
        self.settings = ModelSettings(**settings).filled()
        self.settings.check_parts()
        if taken := metrics.NAMES & set(self.settings.terms):
            raise UserError(f"model.terms.{min(taken)} has the name of a metric that is already logged. Rename it.")
        n_features, fused = parts.plain([n_features, fused])
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0) if seed is None else seed)
        self.asked_epochs = settings.get("epochs")
        self.terms = {name: parts.build_term(spec, name) for name, spec in self.settings.terms.items()}
        self.network_terms = {name for name, term in self.terms.items() if parts.takes_network(term)}
        self.term_weights = nn.ModuleList(term for term in self.terms.values() if isinstance(term, nn.Module))
        # Only plain values, so that a checkpoint loads with weights_only.
        kept = {name: value for name, value in vars(self.settings).items() if name in KEYS and parts.is_storable(value)}
        kept["terms"] = {name: spec for name, spec in self.settings.terms.items() if parts.is_storable(spec)}
        kept |= {"n_features": n_features, "seed": self.seed, "fused": fused}
        # Left to find the frame itself, Lightning makes a cycle that keeps every caller's locals alive.
        self.save_hyperparameters(kept, frame=inspect.currentframe())

        self.stepper = Stepper(fused, HHSAEModule)
        self.recording: Diagnostics | None = None  # where `loss` leaves its parts
        self.own_batches = False  # they come from one of our loaders, and need no check
        self.register_state_dict_pre_hook(refresh_sizes)
        self.register_buffer("class_weights", torch.zeros(2))
        if n_features is not None:
            self.build(sizing.choose_shape(self.settings, n_features))

    @property
    def step_path(self) -> str:
        """`fused` (numba), `graphed` (CUDA) or `sparse` (the plain step)."""
        return self.stepper.path

    @property
    def step_reason(self) -> str:
        """Why the plain step was taken; empty if it was not."""
        return self.stepper.reason

    # The model

    def forward(self, x: Tensor) -> Output:
        """Split scaled rows (batch, n_features) into context, atoms and motifs, and rebuild them."""
        x = self.features(x)
        return self.network.rebuild(x, self.settings.top_down)

    def loss(self, x: Tensor, y: Tensor, output: Output) -> Tensor:
        """The scalar that training lowers: the four parts, the activation's penalty and `model.terms`."""
        terms = loss.row_terms(self.network, x, output, self.dead_atoms())
        extra = {
            name: term(x, y, output, network=self.network) if name in self.network_terms else term(x, y, output)
            for name, term in self.terms.items()
        }
        for name, value in extra.items():
            if not isinstance(value, Tensor) or value.dim():
                raise UserError(f"model.terms.{name} must return a tensor with no axes. Take the mean over the rows.")
        if penalties := [tier.penalty for tier in (output.atoms, output.motifs) if tier.penalty is not None]:
            extra["activation"] = sum(penalties)
        if self.recording is not None:
            self.recording.add_terms(terms, y)
            for name, value in extra.items():
                self.recording.add_mean(name, value, len(y))
        return sum(extra.values(), loss.total(terms, y, self.weights))

    def dead_atoms(self) -> Tensor | None:
        """(n_atoms,): those that `model.revival` works on."""
        return self.idle[: self.network.shape.n_atoms] >= self.settings.dead_epochs if self.settings.revival else None

    def constrain(self) -> None:
        """What follows each step of the optimiser."""
        if self.settings.nonnegative_motifs:
            self.network.clamp_motifs()
        self.network.normalize()

    def features(self, x: Tensor) -> Tensor:
        """Rows `x` in the network's dtype, once their width has been checked."""
        if x.shape[-1] != self.shape.n_features:
            raise UserError(f"The rows have {x.shape[-1]} features, but the network takes {self.shape.n_features}.")
        return x.to(self.network.atoms.decoder.dtype)

    def measured_loss(self, batch: Any, split: str) -> Tensor:
        """The loss of a batch, whose parts are also added to the metrics of `split`."""
        x, y = as_batch(batch)
        x, self.recording = self.features(x), self.diagnostics[split]
        output = self(x)
        value = self.loss(x, y, output)
        self.recording.add_rows(y, output.atoms.code, output.motifs.code)
        self.recording.add_mean("loss", value, len(y))
        if split != "train":  # the fast steps do not count it
            self.recording.add_moments(x)
        self.recording = None
        return value

    # The steps

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        if self.stepper.is_fast(self):
            x, y = batch if self.own_batches else as_batch(batch)
            if (value := self.stepper.run(self.features(x), y)) is not None:
                return value
        return self.measured_loss(batch, "train")

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self.measured_loss(batch, "val")

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self.measured_loss(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Output:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def configure_optimizers(self) -> Any:
        settings = replace(self.settings, lr=self.hparams["lr"])  # where Lightning's Tuner leaves its choice
        optimizer = make_optimizer(settings, [w for w in self.parameters() if w.requires_grad], self.trainer)
        return {"optimizer": optimizer, "lr_scheduler": make_scheduler(settings, optimizer, self.trainer)}

    # A fast step has done the work of the next three hooks within `training_step`.

    def optimizer_zero_grad(self, *args: Any, **keywords: Any) -> None:
        if self.stepper.step is None:
            super().optimizer_zero_grad(*args, **keywords)

    def backward(self, *args: Any, **keywords: Any) -> None:
        if self.stepper.step is None:
            super().backward(*args, **keywords)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Callable[[], Any] | None = None
    ) -> None:
        """`optimizer_closure` runs `training_step` and `backward`."""
        if self.stepper.is_fast(self) and optimizer_closure is not None:
            optimizer_closure()
            if self.stepper.step is not None and batch_idx:
                return
            # Either the fast step has just given up, or there are no gradients and this does nothing.
            optimizer.optimizer.step()  # but a scheduler warns if it was never called
        else:
            super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)
        if self.stepper.step is None:
            self.constrain()

    # Building the network

    def build(self, shape: Shape) -> None:
        """Make `self.network`. An override may call this, and then put a subclass of Network in its place."""
        self.network = sizing.new_network(self.settings, shape, self.seed).train(self.training)
        self.register_buffer("idle", torch.zeros(shape.n_atoms + shape.n_motifs))
        self.describe()

    def describe(self) -> None:
        """Bring the buffers in line with the network and the class weights."""
        rare, bridge = (weight or 1.0 for weight in self.class_weights.tolist())
        rare, bridge = self.settings.rare_weight or rare, self.settings.bridge_weight or bridge
        weights = loss.coefficients(self.settings, rare, bridge, self.network.atoms.gated)
        self.register_buffer("weights", weights, persistent=False)
        self.register_buffer("sizes", torch.tensor(astuple(self.shape)[: len(SIZES)]))
        self.to(self.class_weights.device, self.class_weights.dtype)

    def size_from(self, loader: Iterable, broadcast: Callable[[Any], Any] = lambda value: value) -> None:
        """Take the sizes, the context and the class weights from the training rows."""
        rows = collect(loader, SIZING_ROWS)
        chosen = broadcast(sizing.from_rows(self.settings, torch.as_tensor(rows.x), torch.tensor(np.asarray(rows.y))))
        if not hasattr(self, "network"):
            self.build(chosen.shape)
        network = self.network
        if chosen.shape.n_features != network.shape.n_features:
            raise UserError(f"n_features is {network.shape.n_features}, but the rows have {chosen.shape.n_features}.")
        shape = replace(network.shape, context_rank=chosen.shape.context_rank)
        builds_subclass = self.settings.network or type(self).build is not HHSAEModule.build
        if shape != network.shape and type(network) is not Network and builds_subclass:
            self.build(shape)  # any of its layers may depend on the rank
        elif shape != network.shape:
            network.shape, fresh = shape, sizing.new_network(self.settings, shape, self.seed)
            network.context_encoder, network.context_decoder = fresh.context_encoder, fresh.context_decoder
        if self.settings.context != "trained":
            self.network.fix_context(chosen.axes)
        self.class_weights.copy_(torch.tensor(chosen.class_weights))
        self.describe()

    def size_from_trainer(self, stage: str) -> None:
        """`size_from` the trainer's training rows, unless that has been done."""
        trainer, data = self.trainer, self.trainer.datamodule  # type: ignore[attr-defined]
        ours = hasattr(data, "encoded")  # such a data module has training rows at every stage
        if not self.class_weights.any() and (stage == "fit" or ours):
            # For a loader that was passed to `fit`, Lightning has no public way that does not also start it.
            loader = data.train_dataloader() if ours else trainer.fit_loop._data_source.dataloader()
            self.size_from(loader, trainer.strategy.broadcast)

    def configure_callbacks(self) -> list[Callback]:
        if not is_overridden("train_dataloader", self, LightningModule):  # which may need the module's own `setup`
            self.trainer.callbacks.insert(0, SizeFirst())  # type: ignore[attr-defined]
        return []  # Lightning would put these last

    def setup(self, stage: str) -> None:
        self.size_from_trainer(stage)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        if "sizes" in state_dict:
            sizes = dict(zip(SIZES, state_dict["sizes"].tolist(), strict=True))
            for name in ("n_atoms", "k_atoms", "n_motifs"):
                if getattr(self.settings, name) not in (None, sizes[name]):
                    raise UserError(f"The checkpoint has {name}={sizes[name]}. Use that, or leave {name} out.")
            shape = Shape(**sizes, gated=self.settings.gated, activation=self.settings.activation)
            if not hasattr(self, "network") or self.network.shape != shape:
                self.build(shape)
        loaded = super().load_state_dict(state_dict, strict, assign)
        self.describe()
        return loaded

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, *args: Any, allow_import: bool = False, **keywords: Any
    ) -> Self:
        """As Lightning's. A checkpoint that names code from outside the package needs `allow_import`."""
        keywords.setdefault("weights_only", True)
        content = TorchCheckpointIO().load_checkpoint(checkpoint_path, weights_only=keywords["weights_only"])
        stored = {name: value for name, value in content.get("hyper_parameters", {}).items() if name not in keywords}
        if cls.build is HHSAEModule.build and content.get("network") and "network" not in keywords:
            stored["network"] = keywords["network"] = content["network"]  # an overridden `build` makes its own
        if not allow_import:
            parts.refuse_imports(*map(stored.get, PARTS), *(stored.get("terms") or {}).values())
        module = super().load_from_checkpoint(checkpoint_path, *args, **keywords)
        module.asked_epochs = keywords.get("epochs")
        return module

    # Choosing the step

    def on_train_start(self) -> None:
        super().on_train_start()
        trainer, network = self.trainer, self.network
        if self.asked_epochs not in (None, trainer.max_epochs) and trainer.max_steps < 0:
            warnings.warn(f"epochs={self.asked_epochs} has no effect: the Trainer's max_epochs decides.", stacklevel=1)
        wide = network.shape.n_features >= BF16_FROM and trainer.precision == "32-true"
        network.atoms.bf16 = wide and has_fast_bf16(self.device)
        self.own_batches = isinstance(trainer.train_dataloader, Batches)
        if self.own_batches:
            trainer.train_dataloader.move(self.device)  # type: ignore[union-attr]
        self.stepper.start(self)

    def on_train_epoch_start(self) -> None:
        self.stepper.checked = False  # a callback may have changed something

    def on_validation_start(self) -> None:
        self.stepper.checked = False

    def teardown(self, stage: str) -> None:
        self.stepper.stop()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["progress"]["step"] = [self.step_path, self.step_reason]
        if parts.is_storable(spec := spec_of(self.network)):
            checkpoint["network"] = spec

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.stepper.path, self.stepper.reason = checkpoint["progress"]["step"]

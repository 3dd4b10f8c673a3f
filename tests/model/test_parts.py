"""Activations, loss terms, optimisers and schedulers that the user chose."""

import json
import sys
from dataclasses import asdict
from functools import partial

import pytest
import torch
from lightning import Trainer
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from hhsae_lightning import Activation, HHSAEModule
from hhsae_lightning.errors import UserError
from hhsae_lightning.model import loss
from hhsae_lightning.model.activations import BatchTopK, JumpReLU
from hhsae_lightning.model.network import Network, Shape
from hhsae_lightning.model.settings import ModelSettings

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
X, Y = torch.randn(256, 12, generator=torch.Generator().manual_seed(0)), (torch.arange(256) % 10 == 0).long()
BATCHES = DataLoader(TensorDataset(X, Y), batch_size=64)
OWN = """
from hhsae_lightning import Activation

class Capped(Activation):
    def __init__(self, n_units, k, top=1.0):
        super().__init__(n_units, k)
        self.top = top

    def forward(self, gates):
        return gates.clamp(0, self.top)

def energy(x, y, output, weight):
    return weight * output.atoms.values.square().mean()
"""


def fit(epochs=2, **settings):
    module = HHSAEModule(**{"k_atoms": 3} | settings)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    Trainer(max_epochs=epochs, enable_model_summary=False, **quiet).fit(module, BATCHES, BATCHES)
    return module.eval()


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_parts", None)


def test_an_activation_of_every_unit_gives_the_loss_of_the_sparse_code():
    class DenseTopK(Activation):
        def forward(self, gates):
            return gates.relu() * (gates >= gates.topk(self.k).values[:, -1:])

    spec = ModelSettings(activation=DenseTopK).activation
    dense = Network(Shape(12, 2, 30, 4, 9, 2, activation=spec), allow_import=True).double()
    sparse = Network(Shape(12, 2, 30, 4, 9, 2, gated=False)).double()
    ours, theirs = (loss.evaluate(network, X.double(), 0.3).terms for network in (dense, sparse))
    assert_close(ours, theirs)
    upstream = torch.rand_like(ours)
    for terms in (ours, theirs):
        terms.backward(upstream)
    assert_close(*([w.grad for w in network.parameters() if w.requires_grad] for network in (dense, sparse)))


def test_jump_relu_passes_gates_unchanged_and_learns_its_thresholds():
    assert JumpReLU(3, 1, start=0.5)(torch.tensor([[-1, 0.4, 0.6]])).tolist() == [[0, 0, pytest.approx(0.6)]]
    free, drawn = (fit(15, activation=partial(JumpReLU, weight=weight), lr=0.03) for weight in (0.0, 10.0))
    active = [float((module(X).atoms.values > 0).sum(1).float().mean()) for module in (free, drawn)]
    assert abs(active[1] - 3) < 1.5 < abs(active[0] - 3)
    assert drawn.network.atoms.activation.log_threshold.std() > 0.01


def test_batch_top_k_shares_a_budget_in_training_and_scores_each_row_alone():
    counts = (BatchTopK(12, 3)(X) > 0).sum(1)
    assert (int(counts.sum()), counts.min() < 3 < counts.max()) == (3 * len(X), True)
    module = fit(5, activation="batch_top_k", lr=1e-3)
    together = module(X).atoms.values
    assert_close(torch.cat([module(row).atoms.values for row in X[:20].split(1)]), together[:20])
    assert float((together > 0).sum(1).float().mean()) == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize("activation", ["gated_top_k", "top_k", "jump_relu", "batch_top_k"])
def test_a_built_in_activation_survives_a_checkpoint_and_a_stored_shape(activation, tmp_path):
    module = fit(activation=activation, fused=False)
    module.trainer.save_checkpoint(tmp_path / "a.ckpt", weights_only=True)
    stored = Network(Shape(**json.loads(json.dumps(asdict(module.shape))))).eval()
    stored.load_state_dict(module.network.state_dict())
    assert type(stored.atoms.activation).__name__.lower() == activation.replace("_", "")
    for other in (stored, HHSAEModule.load_from_checkpoint(tmp_path / "a.ckpt").eval()):
        assert torch.equal(other(X).motifs.values, module(X).motifs.values)


def test_the_users_own_code_is_imported_only_with_leave(own, tmp_path):
    terms = {"energy": {"_target_": "own_parts.energy", "weight": 2.0}}
    module = fit(activation={"_target_": "own_parts.Capped", "top": 0.25}, terms=terms)
    assert module(X).atoms.values.max() == 0.25
    module.trainer.save_checkpoint(path := tmp_path / "a.ckpt")
    del sys.modules["own_parts"]
    for load in (partial(HHSAEModule.load_from_checkpoint, path), partial(Network, module.shape)):
        with pytest.raises(UserError, match=r"own_parts\.Capped.*allow_import=True"):
            load()
    with pytest.raises(UserError, match=r"own_parts\.energy"):
        HHSAEModule.load_from_checkpoint(path, activation="top_k")
    assert "own_parts" not in sys.modules
    loaded = HHSAEModule.load_from_checkpoint(path, allow_import=True)
    assert torch.equal(loaded.loss(X, Y, loaded(X)), module.loss(X, Y, module(X)))


def test_a_term_is_lowered_and_logged(own):
    terms = {"energy": {"_target_": "own_parts.energy", "weight": 1000.0}}
    plain, pressed = fit(fused=False, lr=0.1), fit(terms=terms, lr=0.1)
    energy, last = pressed(X).atoms.values.square().mean().item(), pressed.history[-1]
    assert energy < 0.8 * plain(X).atoms.values.square().mean()
    assert last["val/energy"] == pytest.approx(1000 * energy, rel=1e-4)
    assert last["train/loss"] > last["train/energy"] > 0


def test_a_term_with_weights_is_trained():
    class Probe(torch.nn.Linear):
        def forward(self, x, y, output):
            return (super().forward(output.reconstruction)[:, 0] - y).square().mean()

    probe = Probe(12, 1)
    before = probe.weight.detach().clone()
    fit(terms={"probe": probe})
    assert not torch.equal(probe.weight, before)


@pytest.mark.parametrize(
    ("scheduler", "share"),
    [
        ({"_target_": "torch.optim.lr_scheduler.CosineAnnealingLR"}, 0),
        ({"_target_": "torch.optim.lr_scheduler.ExponentialLR", "gamma": 0.5, "interval": "step"}, 0.5**12),
        ({"_target_": "torch.optim.lr_scheduler.ReduceLROnPlateau", "mode": "max", "patience": 0}, 0.01),
        (lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5), 0.125),
    ],
)
def test_a_scheduler_sets_the_rate_on_either_step(scheduler, share):
    fast, plain = (fit(3, scheduler=scheduler, lr=1e-3, fused=fused) for fused in (True, False))
    assert fast.trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(1e-3 * share)
    assert_close(fast.state_dict(), plain.state_dict(), rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"activation": "nowhere.Thing"}, "cannot be imported"),
        ({"activation": JumpReLU(4, 2)}, "not an instance"),
        ({"activation": partial(JumpReLU, width=1)}, "does not suit"),
        ({"optimizer": {"lr": 1}}, "_target_"),
        ({"terms": {"loss": lambda x, y, output: x.sum()}}, "Rename it"),
        ({"terms": {"rows": lambda x, y, output: x.sum(1)}}, "no axes"),
    ],
)
def test_a_wrong_part_is_named(settings, words):
    with pytest.raises(UserError, match=words):
        fit(**settings)


def test_a_term_that_asks_for_the_network_gets_it():
    def shrink(x, y, output, network):
        return 100 * network.atoms.encoder.square().sum()

    sizes = [fit(terms=terms, lr=0.05).network.atoms.encoder.norm() for terms in ({"shrink": shrink}, {})]
    assert sizes[0] < 0.9 * sizes[1]

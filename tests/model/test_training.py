import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from experiments.planted import atoms_recovered
from hhsae_lightning.data.batches import Rows, ShuffledBatches
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.model.training import train

SETTINGS = ModelSettings(n_atoms=48, k_atoms=4, n_motifs=8, epochs=3, epoch_steps=5, lr=1e-3, context="trained")
CPU = TrainerSettings("cpu", progress_bar=False)
ROWS = Rows(torch.randn(600, 12, generator=torch.Generator().manual_seed(0)), (torch.arange(600) % 10 == 0).long())


def test_training_recovers_planted_atoms_and_an_untrained_model_does_not(planted):
    model, _, truth = planted
    untrained = Network(model.fitted.network.shape)
    assert model.fitted.network.shape.context_rank == len(truth.context)
    assert atoms_recovered(model.fitted, truth) >= 0.95
    assert atoms_recovered(replace(model.fitted, network=untrained), truth) < 0.05


@pytest.mark.parametrize("context", ["trained", "principal", "none"])
def test_the_fused_path_trains_as_plain_pytorch_does(context):
    # Few rows, since each is a chance for rounding to swap two nearly equal gates.
    settings = replace(SETTINGS, context=context, batch_size=32, epochs=2)
    fused, plain = (train(settings, replace(CPU, fused=choice), ROWS, ROWS, 0) for choice in (True, False))
    assert (fused.path, plain.path) == ("fused", "sparse")
    assert_close(fused.network.state_dict(), plain.network.state_dict(), rtol=0, atol=1e-4)
    assert fused.history[-1] == pytest.approx(plain.history[-1], rel=1e-3)


def test_diagnostics_equal_their_definitions():
    trained = train(SETTINGS, CPU, ROWS, ROWS, 0)
    out, last = trained.network(ROWS.x), trained.history[-1]
    values, indices = out.atoms.code
    rebuilt = out.background + (values[..., None] * trained.network.atoms.decoder[indices]).sum(1)
    assert last["val/rare_mse"] == pytest.approx(float((ROWS.x - rebuilt)[ROWS.y == 1].square().mean()), rel=1e-4)
    assert last["val/atoms_energy"] == pytest.approx(float(values[values > 0].mean()), rel=1e-4)
    assert last["val/atoms_active"] == pytest.approx(float((values > 0).sum()) / 600 / 48)
    assert last["val/atoms_ever_active"] == pytest.approx(len(indices[values > 0].unique()) / 48)
    assert last["train/atoms_dead"] <= 1 - last["train/atoms_ever_active"] + 1e-6


@pytest.mark.parametrize("fused", [True, False])
def test_a_diverging_loss_names_the_fix(fused):
    with pytest.raises(UserError, match=r"Lower model\.lr"):
        train(replace(SETTINGS, lr=1e30), replace(CPU, fused=fused), ROWS, ROWS, 0)


def test_processes_share_out_the_batches_of_one():
    batches = ShuffledBatches(ROWS, 50, 12, seed=3)
    whole, first, second = (torch.tensor(batches.order(*place)) for place in ((0, 1), (0, 2), (1, 2)))
    assert not np.intersect1d(first, second).size
    assert_close(torch.cat([first, second], 1).sort().values, whole.sort().values)


def test_the_model_package_needs_only_torch_and_lightning():
    code = "import sys, hhsae_lightning.model.training\n"
    code += "print({'numba', 'hydra', 'duckdb', 'lightgbm', 'sklearn'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"

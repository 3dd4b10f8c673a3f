import threading
import warnings

import pytest
import torch
from pandas.testing import assert_frame_equal
from support import claims

from hhsae_lightning import TableDataModule, threads
from hhsae_lightning.evaluation.classifiers import fit_booster
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.pipeline import boosters
from hhsae_lightning.pipeline.fit import fit
from hhsae_lightning.pipeline.recipe import Recipe
from hhsae_lightning.pipeline.training import fit_network, is_light
from hhsae_lightning.risk.settings import RiskSettings

RECIPE = Recipe(
    3, ["risk", "discovery"], ModelSettings(epochs=2), TrainerSettings(progress_bar=False), risk=RiskSettings(steps=300)
)


@pytest.fixture(scope="module")
def data():
    return TableDataModule(frame=claims(), label="fraud", id="claim").prepare()


@pytest.fixture
def spare_core(monkeypatch):
    monkeypatch.setattr(boosters, "n_threads", lambda: 2)


def test_fitting_the_boosters_ahead_changes_no_result(data, spare_core):
    filters = list(warnings.filters)
    with boosters.fitting_boosters(data, RECIPE) as fitted:
        _, trained = fit_network(data, RECIPE.model, RECIPE.trainer, RECIPE.seed)
    assert fitted.teacher is not None and fitted.out_of_fold is not None
    assert [rule for rule in warnings.filters if rule[2].__name__ == "ConvergenceWarning"] == [
        rule for rule in filters if rule[2].__name__ == "ConvergenceWarning"
    ]
    ahead, plain = (fit(data, RECIPE, trained, boosters=given).tables() for given in (fitted, None))
    assert len(plain["modules"])
    for name, table in plain.items():
        assert_frame_equal(ahead[name], table, check_exact=True)


def test_a_fault_in_the_boosters_is_left_for_their_stage(data, spare_core, monkeypatch):
    monkeypatch.setattr(boosters, "teacher_of", lambda *_: 1 / 0)
    with boosters.fitting_boosters(data, RECIPE) as fitted:
        pass
    assert fitted == boosters.Boosters()


def test_an_interrupt_stops_the_other_thread_and_gives_back_the_cores(data):
    def forever():
        while True:
            fit_booster(data.train.arrays(), None, rounds=1_000_000)

    before, running = torch.get_num_threads(), set(threading.enumerate())
    torch.set_num_threads(2)
    try:
        with pytest.raises(KeyboardInterrupt), threads.in_background(forever):
            assert threads.n_threads() == 1
            raise KeyboardInterrupt
        assert threads.n_threads() == 2
        assert set(threading.enumerate()) <= running
    finally:
        torch.set_num_threads(before)


def test_a_large_network_or_batch_keeps_every_core(data):
    cpu = TrainerSettings("cpu")
    assert is_light(data, ModelSettings(), cpu)
    assert not is_light(data, ModelSettings(n_atoms=16_384, n_motifs=128), cpu)
    assert not is_light(data, ModelSettings(batch_size=100_000), cpu)
    assert not is_light(data, ModelSettings(), TrainerSettings("cpu", devices=2))

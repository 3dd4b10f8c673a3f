import threading
import time
import warnings

import pytest
import torch
from pandas.testing import assert_frame_equal
from support import claims

from hhsae_lightning import TableDataModule, threads
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.pipeline import groundwork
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
    monkeypatch.setattr(groundwork, "n_threads", lambda: 2)


def test_groundwork_changes_no_result(data, spare_core):
    filters = list(warnings.filters)
    with groundwork.laying_groundwork(data, RECIPE) as laid:
        _, trained = fit_network(data, RECIPE.model, RECIPE.trainer, RECIPE.seed)
    assert laid.teacher is not None and laid.honest is not None
    assert [rule for rule in warnings.filters if rule[2].__name__ == "ConvergenceWarning"] == [
        rule for rule in filters if rule[2].__name__ == "ConvergenceWarning"
    ]
    ahead, plain = (fit(data, RECIPE, trained, groundwork=given).tables() for given in (laid, None))
    assert len(plain["modules"])
    for name, table in plain.items():
        assert_frame_equal(ahead[name], table, check_exact=True)


def test_a_fault_in_the_groundwork_is_left_for_its_stage(data, spare_core, monkeypatch):
    monkeypatch.setattr(groundwork, "teacher_of", lambda *_: 1 / 0)
    with groundwork.laying_groundwork(data, RECIPE) as laid:
        pass
    assert laid == groundwork.Groundwork()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_interrupt_stops_the_other_thread_and_gives_back_the_cores():
    def forever():
        while True:
            time.sleep(0.01)

    before, running = torch.get_num_threads(), set(threading.enumerate())
    torch.set_num_threads(2)
    try:
        with pytest.raises(KeyboardInterrupt), threads.beside(forever):
            assert threads.n_threads() == 1
            raise KeyboardInterrupt
        assert threads.n_threads() == 2
        assert set(threading.enumerate()) <= running
    finally:
        torch.set_num_threads(before)


def test_a_large_network_or_batch_keeps_every_core(data):
    cpu = TrainerSettings("cpu")
    assert is_light(data, ModelSettings(), cpu)
    assert not is_light(data, ModelSettings(n_atoms=2048, n_motifs=128), cpu)
    assert not is_light(data, ModelSettings(batch_size=100_000), cpu)
    assert not is_light(data, ModelSettings(), TrainerSettings("cpu", devices=2))

"""Each config group and each `_target_` takes effect."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import QUICK, cli, results, table_arguments, weights

from hhsae_lightning import HHSAEModule
from hhsae_lightning.storage import models
from hhsae_lightning.tasks import CONF
from tests.tasks.own_parts import Spy

OWN = "tests.tasks.own_parts"
SPY = f"+callbacks.mine._target_={OWN}.Spy"


@pytest.fixture
def train(claims_file, tmp_path):
    def run(*arguments, status=0):
        quick = [*table_arguments(claims_file), *QUICK, "model.epoch_steps=5", "model.n_atoms=32", "stages=[]"]
        done = cli(*quick, *arguments, f"hydra.run.dir={tmp_path}")
        assert done.status == status, done.err
        return done

    return run


def test_callbacks_stop_the_training_and_keep_a_checkpoint(train, tmp_path):
    patient = ["callbacks.early_stopping.min_delta=1e9", "callbacks.early_stopping.patience=2"]
    train("callbacks=[early_stopping,checkpoint]", *patient, "model.epochs=9")
    assert results(tmp_path)["steps"] == 3 * 5
    [best] = (tmp_path / "checkpoints").iterdir()
    assert HHSAEModule.load_from_checkpoint(best).network.shape.n_atoms == 32


def test_the_optimizer_and_the_schedule_are_those_asked_for(train, tmp_path):
    done = train(SPY, "optimizer=adamw", "scheduler=cosine", "model.epochs=4", "model.lr=0.02")
    assert Spy.seen["optimizer"] is torch.optim.AdamW
    assert Spy.seen["rates"] == pytest.approx(0.01 * (1 + np.cos(np.pi * np.arange(4) / 4)))
    assert results(tmp_path)["step_reason"] in done.out
    assert results(tmp_path)["step_path"] == "sparse"


def test_clipping_and_precision_reach_the_step(train):
    train(SPY, "optimizer._target_=torch.optim.SGD", "model.lr=1e-4", "scheduler=constant")
    assert (Spy.seen["optimizer"], Spy.seen["rates"], Spy.seen["bf16"]) == (torch.optim.SGD, [1e-4, 1e-4], False)
    assert max(Spy.seen["moves"]) > 1.5
    train(SPY, "trainer.gradient_clip_val=1", "trainer.precision=bf16-mixed")
    assert (max(Spy.seen["moves"]), Spy.seen["bf16"]) == (pytest.approx(1, abs=1e-3), True)


def test_tensorboard_gets_the_curves_and_the_results(train, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train("logger=tensorboard")
    log = events.EventAccumulator(str(tmp_path / "tensorboard/version_0")).Reload()
    curve = pd.read_csv(tmp_path / "tables/training.csv")
    assert [(event.step, event.value) for event in log.Scalars("val/loss")[:2]] == [
        (step, pytest.approx(loss)) for step, loss in zip(curve["step"], curve["val/loss"], strict=True)
    ]
    assert log.Scalars("seconds/train")


@pytest.mark.parametrize("choice", ["logger.kind=csv", "++logger._target_=lightning.pytorch.loggers.CSVLogger"])
def test_a_logger_is_chosen_by_its_kind_or_its_class(choice, train, tmp_path):
    train("logger=wandb", choice)
    assert pd.read_csv(next(tmp_path.rglob("metrics.csv")))["val/loss"].count() == 3
    assert not (tmp_path / "wandb").exists()


@pytest.mark.parametrize("file", sorted((CONF / "model/activation").iterdir()), ids=lambda file: file.stem)
def test_each_activation_is_trained_and_saved(file, train, tmp_path):
    train(f"model/activation={file.stem}")
    network = models.load(tmp_path).network.autoencoder.module
    for tier in (network.atoms, network.motifs):
        assert type(tier.activation).__name__.lower() == file.stem.replace("_", "")


def test_any_lightning_data_module_gives_its_rows_and_one_seed_gives_one_model(tmp_path):
    arguments = [f"++data._target_={OWN}.Loaders", "+data.rows=400", *QUICK, "stages=[]"]
    for name in "ab":
        assert cli(*arguments, f"hydra.run.dir={tmp_path / name}").status == 0
    found = results(tmp_path / "a")
    assert (found["data"]["rows"], found["config"]["data"]["rows"]) == ({"train": 300, "val": 100, "test": 0}, 400)
    assert weights(tmp_path / "a") == weights(tmp_path / "b")


def test_sigterm_is_a_failure_and_the_run_resumes(train, tmp_path):
    (marker := tmp_path / "marker").touch()
    stopping = [f"+callbacks.stop._target_={OWN}.StopIf", f"+callbacks.stop.marker={marker}", "model.epochs=4"]
    train(*stopping, status=143)
    assert not (tmp_path / "results.json").exists()
    assert "Resuming" in train(*stopping).out
    assert results(tmp_path)["steps"] == 20


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("+callbacks.mine._target_=my.Nothing", "cannot be imported"),
        ("+callbacks.mine.patience=3", "+callbacks.mine._target_="),
        ("+callbacks.mine._target_=torch.nn.ReLU", "must be a Callback"),
        (f"++data._target_={OWN}.Loaders", "cannot be built"),
        ("optimizer._target_=torch.optim.Sgd", "cannot be imported"),
        ("+callbacks.rate._target_=lightning.pytorch.callbacks.LearningRateMonitor", "no logger"),
    ],
)
def test_a_wrong_class_is_named(mistake, message, train):
    assert message in train(mistake, status=1).err


@pytest.mark.slow
def test_the_page_on_changing_the_model_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    for name, text in re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", page, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    for command in re.findall(r"```sh\npython -m hhsae_lightning (.*?)```", page, re.DOTALL):
        arguments = shlex.split(command.replace("\\\n", ""))
        if "allow_import=true" in arguments:
            refused = cli(*arguments, "allow_import=false")
            assert refused.status == 1
            assert re.search("my_activation.Margin|my_model.Curved", refused.err)
        else:
            sampled = {"hydra.run.dir=margin", "hydra.sweep.dir=curved"} & set(arguments)
            stages = "stages=[discovery]" if sampled else "stages=[]"
            arguments += [*QUICK, "model.n_atoms=64", stages]
        done = cli(*arguments)
        assert done.status == 0, done.err

    assert models.load(Path("margin"), allow_import=True).network.autoencoder.module.atoms.activation.share == 0.5
    assert len(pd.read_csv("cases.csv")) == len(pd.read_csv("curved.csv")) == 100
    for hidden in (8, 32):
        model = models.load(Path(f"curved/{hidden}"), allow_import=True)
        assert (model.network.autoencoder.module.bend[0].out_features, len(model.kinds)) == (hidden, 3)
        assert (pd.read_csv(f"curved/{hidden}/tables/training.csv")["train/nested"][:2] > 0).all()
    assert (pd.read_csv("quiet/tables/training.csv")[["train/quiet", "val/quiet"]] > 0).all(axis=None)
    digits = results(Path("digits"))["data"]
    assert (sum(digits["positives"].values()), digits["positives"]["test"]) == (180, 54)
    jobs = [path.parent for path in Path("sweep").glob("*/results.json")]
    assert len({weights(job) for job in jobs}) == len(pd.read_csv("sweep/comparison/runs.csv")) == 4

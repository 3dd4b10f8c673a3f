import ast
import gc
import os
import signal
import subprocess
import sys
import time
import weakref
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping
from torch.testing import assert_close

from experiments.studies.planted import atoms_recovered
from hhsae_lightning.data.batches import ShuffledBatches
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.errors import UserError
from hhsae_lightning.model import devices
from hhsae_lightning.model.autoencoder import Autoencoder
from hhsae_lightning.model.fast import compiling, kernels, vectors
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.model.training import train

SETTINGS = ModelSettings(n_atoms=48, k_atoms=4, n_motifs=8, epochs=3, epoch_steps=5, lr=1e-3, context="trained")
CPU = TrainerSettings("cpu", fused=True, progress_bar=False)
ROWS = Rows(torch.randn(600, 12, generator=torch.Generator().manual_seed(0)), (torch.arange(600) % 10 == 0).long())


def test_training_recovers_planted_atoms_and_an_untrained_model_does_not(planted):
    model, _, truth = planted
    untrained = Network(model.network.autoencoder.module.shape)
    assert model.network.autoencoder.module.shape.context_rank == len(truth.context)
    assert atoms_recovered(model.preprocessor, model.network.autoencoder, truth) >= 0.95
    assert atoms_recovered(model.preprocessor, model.network, truth) >= 0.85  # a few are tuned afresh for the motifs
    assert atoms_recovered(model.preprocessor, Autoencoder.of(untrained), truth) < 0.05


@pytest.mark.parametrize("context", ["trained", "principal", "none"])
def test_the_fused_path_trains_as_plain_pytorch_does(context):
    # Few rows, since each is a chance for rounding to swap two nearly equal gates.
    settings = replace(SETTINGS, context=context, batch_size=32, epochs=2)
    fast, plain = (train(settings, replace(CPU, fused=choice), ROWS, ROWS, 0) for choice in (True, False))
    assert (fast.step_path, plain.step_path) == ("fused", "sparse")
    assert_close(fast.network.state_dict(), plain.network.state_dict(), rtol=0, atol=1e-4)
    assert fast.history[-1] == pytest.approx(plain.history[-1], rel=1e-3)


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


@pytest.mark.parametrize("fast", [True, False])
def test_a_diverging_loss_names_the_fix(fast):
    with pytest.raises(UserError, match=r"Lower model\.lr"):
        train(replace(SETTINGS, lr=1e30), replace(CPU, fused=fast), ROWS, ROWS, 0)


def test_processes_share_out_the_batches_of_one():
    batches = ShuffledBatches(ROWS, 50, 12, seed=3)
    whole, first, second = (torch.tensor(batches.order(*place)) for place in ((0, 1), (0, 2), (1, 2)))
    assert not np.intersect1d(first, second).size
    assert_close(torch.cat([first, second], 1).sort().values, whole.sort().values)


def test_a_single_motif_trains():
    last = train(replace(SETTINGS, n_motifs=1), CPU, ROWS, ROWS, 0).history[-1]
    assert last["val/motifs_ever_active"] == 1


def test_a_truncated_checkpoint_is_named_and_training_starts_again(tmp_path, capsys):
    whole = train(SETTINGS, CPU, ROWS, ROWS, 0, checkpoint=(path := tmp_path / "last.ckpt"))
    content = path.read_bytes()
    for size in (0, 10, len(content) // 2):
        path.write_bytes(content[:size])
        assert train(SETTINGS, CPU, ROWS, ROWS, 0, checkpoint=path).history == whole.history
        assert "training starts again" in capsys.readouterr().out


def test_a_training_that_had_stopped_early_is_not_taken_up_again(tmp_path):
    def run(*callbacks):
        return train(SETTINGS, CPU, ROWS, ROWS, 0, checkpoint=tmp_path / "last.ckpt", callbacks=callbacks)

    first, again = run(EarlyStopping("val/loss", min_delta=1e6, patience=1)), run()
    assert (len(again.history), again.history, again.step_path) == (2, first.history, "fused")
    assert_close(again.network.state_dict(), first.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("hook", ["on_train_epoch_start", "on_validation_end", "on_train_end"])
def test_sigterm_fails_and_loses_no_step(tmp_path, hook):
    def send(self, trainer, module):
        if trainer.current_epoch >= 1:
            os.kill(os.getpid(), signal.SIGTERM)

    path, stop = tmp_path / "last.ckpt", type("Stop", (Callback,), {hook: send})()
    with pytest.raises(SystemExit) as stopped:
        train(SETTINGS, CPU, ROWS, ROWS, 0, checkpoint=path, callbacks=[stop])
    assert stopped.value.code == 143
    assert torch.load(path)["global_step"] > SETTINGS.epoch_steps
    resumed, whole = train(SETTINGS, CPU, ROWS, ROWS, 0, checkpoint=path), train(SETTINGS, CPU, ROWS, ROWS, 0)
    assert_close(resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)
    assert resumed.history == whole.history


def test_a_sigterm_handler_of_the_program_stays_in_charge():
    class Send(Callback):
        def on_train_epoch_start(self, trainer, module):
            signal.raise_signal(signal.SIGTERM)

    caught = []
    earlier = signal.signal(signal.SIGTERM, lambda number, frame: caught.append(number))  # as submitit's, which waits
    try:
        trained = train(SETTINGS, CPU, ROWS, ROWS, 0, callbacks=[Send()])
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert len(trained.history) == len(caught) == SETTINGS.epochs


@pytest.mark.parametrize("checkpoint", [None, Path("last.ckpt")])
def test_under_slurm_another_jobs_checkpoint_is_not_loaded(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    Path("hpc_ckpt_1.ckpt").write_text("not ours")
    assert len(train(SETTINGS, CPU, ROWS, ROWS, 0, checkpoint=checkpoint).history) == SETTINGS.epochs


def test_a_gpu_that_is_listed_but_cannot_run_is_passed_over(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.warns(UserWarning, match="no kernel image"):
        assert devices.choose_accelerator(TrainerSettings("auto")) == "cpu"
    with pytest.raises(UserError, match="trainer=cpu"):
        devices.choose_accelerator(TrainerSettings("gpu"))


def test_the_step_and_the_table_are_freed_without_the_garbage_collector():
    class Watch(Callback):
        def on_train_end(self, trainer, module):
            held.extend([weakref.ref(module.stepper.step), weakref.ref(trainer.train_dataloader.x)])

    held = []
    gc.disable()
    try:
        train(SETTINGS, CPU, Rows(ROWS.x.clone(), ROWS.y), ROWS, 0, callbacks=[Watch()])
        assert [reference() for reference in held] == [None, None]
    finally:
        gc.enable()


def test_ctrl_c_is_raised_and_works_again():
    class Press(Callback):
        def on_train_epoch_end(self, trainer, module):
            raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(SETTINGS, CPU, ROWS, ROWS, 0, callbacks=[Press()])
    assert signal.getsignal(signal.SIGINT) is handler


def test_only_a_long_training_waits_for_the_kernels(monkeypatch):
    class Stop(Callback):
        def on_train_start(self, trainer, module):
            trainer.should_stop = True

    monkeypatch.setattr(compiling, "is_compiled", lambda threads: False)
    monkeypatch.setattr(compiling, "compile_kernels", lambda threads: None)
    short, default = (
        train(settings, replace(CPU, fused=None), ROWS, ROWS, 0, callbacks=[Stop()])
        for settings in (SETTINGS, ModelSettings())
    )
    assert (short.step_path, default.step_path) == ("sparse", "fused")
    assert "compiling" in short.step_reason


def test_kernels_that_were_compiled_are_found_on_disk():
    compiling.compile_kernels()
    train(SETTINGS, CPU, ROWS, ROWS, 0)
    for kernel in (kernels.forward_backward, vectors.adam):
        assert len(kernel.alone.signatures) == 1  # training asked for no other types
        assert compiling.is_cached(vectors.entry(kernel.alone.py_func, False))  # as a new process finds it
    assert not compiling.is_cached(vectors.entry(vectors.rescale.py_func, False))


def test_the_process_that_compiles_ahead_needs_no_torch_and_ends_with_its_parent(tmp_path):
    code = "import os, sys\nfrom hhsae_lightning.model.fast import compiling\n"
    code += "with compiling.compiling_ahead():\n"
    code += "    print(compiling.compilers[0].pid, 'torch' in sys.modules, flush=True)\n    os._exit(0)"
    cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    pid, has_torch = subprocess.check_output([sys.executable, "-c", code], env=cold, text=True).split()
    while subprocess.run(["ps", "-o", "state=", "-p", pid], capture_output=True).stdout.strip() not in (b"", b"Z"):
        time.sleep(0.1)
    assert has_torch == "False"
    assert not list(tmp_path.rglob("*.nbi"))  # it did not live to finish


def test_compiling_ahead_stops_with_a_run_that_fails(monkeypatch):
    monkeypatch.setattr(compiling, "is_compiled", lambda threads: False)
    with pytest.raises(KeyboardInterrupt), compiling.compiling_ahead():
        (compiler,) = compiling.compilers
        raise KeyboardInterrupt
    assert compiler.returncode and not compiling.compilers


def test_a_kernel_runs_where_numba_has_nowhere_to_keep_it(monkeypatch):
    from numba.core import caching

    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    kernel = vectors.entry(vectors.dot.py_func, False)
    assert (kernel.stats.cache_path, kernel(np.float32([1, 2]), np.float32([3, 4]))) == (None, 11)


def test_the_model_package_has_no_import_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    folder, imported = Path(devices.__file__).parent, {}
    for path in folder.rglob("*.py"):
        nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        names = {
            name for node in nodes for alias in node.names for name in (node.module, f"{node.module}.{alias.name}")
        }
        imported[".".join(path.relative_to(folder.parents[1]).with_suffix("").parts)] = names
    order = list(TopologicalSorter(imported).static_order())  # raises CycleError
    assert order.index("hhsae_lightning.model.fast.fused") < order.index("hhsae_lightning.model.module")


@pytest.mark.slow
def test_the_model_package_needs_only_torch_and_lightning():
    code = "import sys, hhsae_lightning.model.training\n"
    code += "print({'numba', 'hydra', 'pandas', 'duckdb', 'lightgbm', 'sklearn'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"

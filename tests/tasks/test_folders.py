"""A run is never lost, or mixed up with another."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import QUICK, claims, cli, results, table_arguments, weights

from hhsae_lightning.storage import models, runs
from hhsae_lightning.tasks import fingerprints, run

# The command line, but it waits for ever as the probes start.
STALLED = """
import sys, time
from hhsae_lightning.__main__ import main
from hhsae_lightning.pipeline.fit import Watcher

stage = Watcher.stage
Watcher.stage = lambda self, name: (stage(self, name), name == "probes" and time.sleep(600))[0]
sys.exit(main())
"""


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def finished(claims_run, tmp_path):
    return shutil.copytree(claims_run, tmp_path / "run")


@pytest.fixture
def sweep(claims_file, tmp_path):
    arguments = ["-m", *table_arguments(claims_file), *QUICK, "stages=[]", f"hydra.sweep.dir={tmp_path / 'sweep'}"]
    return lambda *more: cli(*arguments, *more)


@pytest.mark.slow
def test_a_finished_run_survives_a_rival_and_a_kill_and_is_then_replaced_whole(finished, claims_file):
    before = files(finished)
    arguments = [*table_arguments(claims_file), *QUICK, "stages=[discovery,probes]", f"hydra.run.dir={finished}"]
    with subprocess.Popen([sys.executable, "-c", STALLED, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line == "Running probes ...\n" for line in process.stdout)
            rival = cli(*arguments, "seed=5")
        finally:
            process.kill()
    assert (process.returncode, rival.status, "Another run is already writing" in rival.err) == (-9, 1, True)
    assert before.items() <= files(finished).items()

    (finished / "tables/mine.csv").write_text("the user's own")
    assert "Resuming" in cli(*arguments).out
    assert (results(finished)["steps"], models.load(finished).risk) == (30, None)
    assert {path.stem for path in (finished / "tables").iterdir()} == {*results(finished)["tables"], "mine"}
    left = {path.name for path in finished.iterdir()} - {".lock"}
    assert left == {".hydra", "job.json", "model", "results.json", "tables", "test_scores.parquet"}
    assert (
        len(list((finished / "model").iterdir())),
        "epochs: 2" in (finished / ".hydra/config.yaml").read_text(),
    ) == (2, True)


@pytest.mark.slow
def test_a_run_can_keep_the_kinds_of_the_run_that_it_replaces(finished, claims_file):
    numbers = set(pd.read_csv(finished / "tables/modules.csv")["module"])
    arguments = [*table_arguments(claims_file), *QUICK, "stages=[discovery]", f"discovery.keep={finished}"]
    assert cli(*arguments, f"hydra.run.dir={finished}").status == 0
    kept = pd.read_csv(finished / "tables/modules.csv").query("status == 'kept'")
    assert set(kept["module"]) == numbers


@pytest.mark.parametrize("earlier", [True, False])
def test_a_late_failure_keeps_what_was_trained_and_any_earlier_run(earlier, finished, claims_file, monkeypatch):
    def full_disk(path, table):
        raise OSError("No space left on device")

    folder = finished if earlier else finished.with_name("fresh")
    before = files(folder)
    monkeypatch.setattr(runs, "write_table", full_disk)
    done = cli(*table_arguments(claims_file), *QUICK, "stages=[discovery]", f"hydra.run.dir={folder}")
    kept = folder / "unfinished-run/model"
    assert (done.status, str(folder) in done.err, (folder / "results.json").exists()) == (1, True, earlier)
    assert before.items() <= files(folder).items()
    scored = cli("task=score", f"model_dir={kept}", f"input={claims_file}", f"output={folder / 'scored.csv'}")
    assert (scored.status, "has not finished" in scored.err) == (1, True)


def test_a_check_never_replaces_a_training_run(finished, claims_file):
    before = files(finished)
    done = cli("task=check", f"model_dir={finished}", f"input={claims_file}", f"hydra.run.dir={finished}")
    assert (done.status, "holds a training run" in done.err, files(finished)) == (1, True, before)


@pytest.mark.slow
def test_a_sweep_skips_a_job_only_while_its_split_and_the_code_are_the_same(sweep, tmp_path, monkeypatch):
    (tmp_path / "conf/experiment").mkdir(parents=True)

    def skips(shares):
        # From a file, so that the job's folder stays the same.
        (tmp_path / "conf/experiment/mine.yaml").write_text(f"# @package _global_\ndata: {shares}\n")
        return "skipped" in sweep("--config-dir", tmp_path / "conf", "+experiment=mine").out

    first, second = "{val_share: 0.1, test_share: 0.3}", "{val_share: 0.3, test_share: 0.1}"
    assert [skips(first), skips(first), skips(second)] == [False, True, False]
    copy = shutil.copytree(fingerprints.PACKAGE, tmp_path / "hhsae_lightning", ignore=shutil.ignore_patterns("__py*"))
    monkeypatch.setattr(fingerprints, "PACKAGE", copy)
    assert skips(second)
    (copy / "fitted.py").write_text("# another version")
    assert not skips(second)


@pytest.mark.slow
def test_an_earlier_sweeps_jobs_and_failures_move_out_and_none_is_lost(sweep, claims_run, tmp_path):
    folder = tmp_path / "sweep"
    assert sweep("model.lr=1e30,0.01,0.02").status == 1
    [old] = folder.glob("*lr=0.02*")
    old_weights = weights(old)
    shutil.copytree(claims_run, folder / "single")  # not a sweep's job, so it stays

    done = sweep("model.lr=0.01,0.03")
    finished, failed = runs.find_runs(folder)
    assert (done.status, len(failed), done.out.count("skipped")) == (0, 0, 1)
    assert {run.results["name"] for run in finished} == {"model.lr=0.01", "model.lr=0.03", claims_run.name}
    assert len(pd.read_csv(folder / "comparison/runs.csv")) == 3
    assert "Lower model.lr" not in (folder / "dashboard.html").read_text()
    [aside] = (tmp_path / "sweep.earlier").iterdir()
    assert str(aside) in done.err
    assert (weights(aside / old.name), len(list(aside.iterdir()))) == (old_weights, 2)
    assert (finished[0].folder / finished[0].results["dashboard"]).samefile(folder / "dashboard.html")


def test_a_stopped_job_is_not_shown_with_the_results_of_its_last_attempt(sweep, tmp_path, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    assert sweep().status == 0
    [path] = (tmp_path / "sweep").glob("*/results.json")
    path.write_text(
        json.dumps(results(path.parent) | dict.fromkeys(["fingerprint", "files_fingerprint"], "of other rows"))
    )
    monkeypatch.setattr(run, "train", stop)
    assert sweep().status == 130
    finished, failed = runs.find_runs(tmp_path / "sweep")
    assert (finished, failed["cause"].tolist()) == ([], [runs.STOPPED])


def test_without_rows_no_cell_or_extreme_reaches_the_folders_pages_and_tables(tmp_path):
    frame = claims(1500).astype({"hour": object})
    frame.loc[7, "hour"] = "Jane Roe"
    frame.loc[:5, "amount"] = 987650.0 + np.arange(6)  # some of them are training rows
    frame.to_csv(tmp_path / "t.csv", index=False)

    def leaks(rows):
        arguments = [*table_arguments(tmp_path / "t.csv"), *QUICK, f"report.rows={rows}"]
        assert cli(*arguments, "stages=[discovery,report]", f"hydra.run.dir={tmp_path / 'run'}").status == 0
        shared = {path: text for path, text in files(tmp_path / "run").items() if path.parts[0] != "model"}
        return {word for word in (b"Jane Roe", b" 98765", b" 987,65") if any(word in text for text in shared.values())}

    assert b" 98765" in leaks(True)
    assert leaks(False) == set()


@pytest.mark.slow
def test_the_kinds_come_before_the_slow_stages_and_a_stopped_run_leaves_no_model(claims_file, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    arguments = [*table_arguments(claims_file), *QUICK, "report.map=true", f"hydra.run.dir={tmp_path}"]
    arguments.append("stages=[probes,discovery,risk,report]")
    with monkeypatch.context() as patch:
        patch.setattr("hhsae_lightning.analysis.run.map_rows", stop)
        stopped = cli(*arguments)
    assert stopped.out.index("how sure") < stopped.out.index("Running probes")
    assert not list(tmp_path.rglob("model.json"))

    assert "Resuming" in cli(*arguments).out
    assert {path.stem for path in (tmp_path / "tables").iterdir()} == set(results(tmp_path)["tables"])


def test_without_rows_a_failed_job_quotes_no_cell_on_the_dashboard(sweep, tmp_path):
    claims(300).astype({"day": object}).assign(day="Jane Roe").to_csv(tmp_path / "t.csv", index=False)
    done = sweep(f"data.path={tmp_path}/t.csv", "data.time=day", "report.rows=false")
    assert (done.status, "Jane Roe" in done.err) == (1, True)
    assert not any(b"Jane Roe" in text for text in files(tmp_path / "sweep").values())

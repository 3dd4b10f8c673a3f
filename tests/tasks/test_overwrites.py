"""No command destroys its own input, or a file that the user did not name. Scored rows keep their places and ids."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import QUICK, claims, cli, table_arguments

from hhsae_lightning import writing

NEW = claims(200, seed=3)
TRAIN = " ".join([*table_arguments("parts/jan.csv"), *QUICK, "stages=[]"])
REVIEW = "task=review model_dir=model edits=edits.yaml input=parts"
CHECK = "task=check model_dir=model input=parts"


@pytest.fixture(autouse=True)
def home(claims_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(claims_run / "model", "model")
    shutil.copytree(claims_run / "model", "kept/model")
    Path("parts").mkdir()
    NEW.to_csv("parts/jan.csv", index=False)
    Path("link.csv").symlink_to("parts/jan.csv")
    Path("edits.yaml").write_text("rename: {0: First}")
    Path("theirs/tables").mkdir(parents=True)
    Path("theirs/results.json").write_text(json.dumps({"format": 1, "tables": ["sales"]}))
    Path("theirs/tables/sales.csv").write_text("precious")
    Path("theirs/dashboard.html").write_text("precious")


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


REFUSED = {
    "task=score model_dir=model input=parts output=parts/jan.csv": "is read as input=parts",
    "task=score model_dir=model input=parts/*.csv output=parts/../parts/jan.csv": "is read as input",
    "task=score model_dir=model input=link.csv output=parts/jan.csv": "is read as input",
    "task=score model_dir=model input=edits.yaml history=parts output=parts/jan.csv": "is read as history",
    "task=sample model_dir=model carriers=parts output=parts/jan.csv": "is read as carriers",
    "task=score model_dir=model input=edits.yaml +data.tables.t={path:parts,key:a} output=parts/jan.csv": "tables.t",
    f"{REVIEW} output=kept/model": "not an earlier review's",
    f"{REVIEW} output=kept": "not an earlier review's",
    f"{CHECK} hydra.run.dir=theirs": "results.json is not from an earlier run",
    f"{TRAIN} hydra.run.dir=theirs": "results.json is not from an earlier run",
    f"{TRAIN} hydra.run.dir=kept": "model.json is not from an earlier run",
    f"{TRAIN} hydra.run.dir=model": "a model's own folder",
    f"-m {TRAIN} hydra.sweep.dir=theirs": "not from an earlier dashboard",
    "task=compare runs=theirs hydra.run.dir=theirs": "not from an earlier dashboard",
}


@pytest.mark.parametrize(("command", "cause"), REFUSED.items(), ids=[command[-60:] for command in REFUSED])
def test_a_command_that_would_lose_a_file_is_refused(command, cause):
    before, done = files(), cli(*command.split())
    assert (done.status, cause in done.err) == (1, True), done.err
    assert files() == before


def test_an_earlier_review_is_replaced_unless_a_training_inherited_its_edits():
    assert [cli(*REVIEW.split(), "output=new").status for _ in range(2)] == [0, 0]
    index = json.loads(Path("new/model.json").read_text())
    index["kinds"]["inherited_edits"] = 1
    Path("new/model.json").write_text(json.dumps(index))
    assert "not an earlier review's" in cli(*REVIEW.split(), "output=new").err


def test_a_run_keeps_the_users_files_beside_it_and_a_check_spares_its_input():
    Path("out/tables").mkdir(parents=True)
    for name in ("tables/columns.csv", "checkpoint-best.pt"):
        Path("out", name).write_text("precious")
    done = cli(*TRAIN.split(), "hydra.run.dir=out")
    assert "kept as columns.earlier-1.csv" in done.err
    assert Path("out/tables/columns.earlier-1.csv").read_text() == Path("out/checkpoint-best.pt").read_text()
    assert "is read as data.path" in cli(*TRAIN.split(), "data.path=out/tables", "hydra.run.dir=out").err


def test_a_row_of_gaps_keeps_its_line_and_ids_come_out_as_they_went_in():
    ids = ["NA", "null", "-AB12", " padded", None, "-5,5", *NEW["claim"][6:]]
    rows = NEW.assign(claim=ids).mask(pd.Series(NEW.index == 4), axis=0)
    rows.to_csv("new.csv", index=False)
    exact = cli("task=score", "model_dir=model", "input=new.csv", "output=out.parquet")
    scored = pd.read_parquet("out.parquet")
    assert (scored["claim"].fillna("").tolist(), "formula" in exact.err) == ([id or "" for id in ids], False)
    assert "only gaps" in exact.err

    guarded = cli("task=score", "model_dir=model", "input=new.csv", "output=out.csv")
    assert pd.read_csv("out.csv", keep_default_na=False)["claim"][:6].tolist() == [
        *ids[:2],
        "'-AB12",
        ids[3],
        "",
        "-5,5",
    ]
    assert "'claim' such as '-AB12' get a leading '" in guarded.err
    assert (
        "'-AB12' get a leading '"
        in cli("task=sample", "model_dir=model", "input=new.csv", "module=0", "output=out.csv").err
    )

    cli("task=score", "model_dir=model", "input=parts", "output=out.parquet")
    np.testing.assert_allclose(scored["risk"][5:], pd.read_parquet("out.parquet")["risk"][5:], rtol=1e-5)


def test_a_full_disk_names_the_file(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "Error writing bytes to file")

    monkeypatch.setattr(writing.pyarrow.csv, "write_csv", full)
    done = cli("task=score", "model_dir=model", "input=parts", "output=out.csv")
    assert (done.status, "No space left on device: 'out.csv'" in done.err) == (1, True)

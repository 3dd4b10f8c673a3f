"""Small jobs import little."""

import subprocess
import sys

from support import QUICK, cli, table_arguments

PROBE = """
import sys
from hhsae_lightning.__main__ import main
assert main() == 0
print("imported:", sorted({"torch", "lightning", "wandb", "numba", "sklearn", "scipy.stats"} & set(sys.modules)))
"""


def heavy_imports(*arguments):
    done = subprocess.run([sys.executable, "-c", PROBE, *arguments], capture_output=True, text=True, check=True)
    return done.stdout.rpartition("imported: ")[2].strip()


def test_scoring_and_inspecting_need_no_torch(claims_run, claims_file, tmp_path):
    assert (
        heavy_imports("task=score", f"model_dir={claims_run}", f"input={claims_file}", f"output={tmp_path}/s.csv")
        == "[]"
    )
    assert heavy_imports("task=inspect", "data=table", f"data.path={claims_file}", "data.label=fraud") == "[]"


def test_a_finished_sweep_reads_no_row_until_its_file_changes(claims_file, tmp_path, monkeypatch):
    (path := tmp_path / "claims.csv").write_text(text := claims_file.read_text())
    sweep = ["-m", *table_arguments(path), *QUICK, "stages=[]", "seed=0,1", f"hydra.sweep.dir={tmp_path}/sweep"]
    assert cli(*sweep).status == 0
    with monkeypatch.context() as patched:
        patched.setattr("hhsae_lightning.tasks.run.main", None)
        assert cli(*sweep).out.count("already finished") == 2
    path.write_text(text.replace("00501", "00502"))
    assert "already finished" not in cli(*sweep).out

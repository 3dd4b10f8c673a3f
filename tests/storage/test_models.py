import json
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from markupsafe import escape
from safetensors.numpy import load
from support import claims, weights
from torch.overrides import TorchFunctionMode

from hhsae_lightning import HHSAE
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.autoencoder import Autoencoder
from hhsae_lightning.model.network import Network
from hhsae_lightning.report.pages import render_report
from hhsae_lightning.storage import models
from hhsae_lightning.storage.runs import Run

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_run_folders_of_every_format_still_open_whole(folder):
    """Each was written by the release that brought its format, from SIMULATED rows. Never rewrite one."""
    model, rows = HHSAE.load(folder / "model"), pd.read_csv(folder / "rows.csv", dtype={"zip": str})
    expected, found = pd.read_parquet(folder / "scored.parquet"), model.explain(rows)
    # Reasons and evidence are now measured against the average row, for stored models too.
    is_older = folder.name < "format-4"
    kept = [name for name in expected.columns[1:] if not (is_older and name.startswith(("reason_", "evidence")))]
    pd.testing.assert_frame_equal(found[kept], expected[kept], check_dtype=False, atol=2e-4)
    assert len(model.sample(20, module=0)) == 20
    run = Run.read(folder)
    assert str(escape(run.table("modules")["name"][0])) in render_report(run)


@pytest.mark.parametrize("survives", [0, 1])
def test_a_save_that_dies_midway_leaves_the_earlier_model(survives, model, tmp_path, monkeypatch):
    model.save(tmp_path)
    renames, rename = iter(range(survives)), Path.replace

    def dying(source, target):
        if next(renames, None) is None:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", dying)
    with pytest.raises(KeyboardInterrupt):
        models.save(replace(model.model_, gives_risk=False), tmp_path)
    assert HHSAE.load(tmp_path).explain(claims(20)).equals(model.explain(claims(20)))


def test_a_model_folder_holds_json_and_safetensors_and_no_row(claims_run):
    assert sorted(path.suffix for path in (claims_run / "model").iterdir()) == [".json", ".safetensors"]
    arrays = load(weights(claims_run)).values()
    assert max(max(array.shape, default=1) for array in arrays) < 400  # of 3,000 rows, 600 are the smallest split


def test_damaged_and_newer_models_are_refused(claims_run, tmp_path):
    folder = shutil.copytree(claims_run / "model", tmp_path / "model")
    file = next(folder.glob("*.safetensors"))
    file.write_bytes(file.read_bytes()[:-1] + b"\x55")
    with pytest.raises(UserError, match="damaged"):
        models.load(folder)
    (folder / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        models.load(folder)


class LargestTensor(TorchFunctionMode):
    """tracemalloc cannot see torch's memory."""

    size = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.nbytes)
        return result


def test_encoding_memory_does_not_follow_the_number_of_atoms(model, monkeypatch):
    x = model.model_.preprocessor.transform(claims(3000))

    def peak(n_atoms):
        wider = Autoencoder.of(Network(replace(model.model_.network.autoencoder.shape, n_atoms=n_atoms)))
        tracemalloc.start()
        with LargestTensor() as largest:
            wider.encode(x)
        arrays = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return arrays + largest.size

    assert peak(4096) < 1.1 * peak(2048)
    monkeypatch.setattr("hhsae_lightning.model.autoencoder.BATCH_FLOATS", 1 << 40)
    assert peak(4096) > 1.8 * peak(2048)  # the measure does see an encoder that takes all rows at once

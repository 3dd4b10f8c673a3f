import numpy as np
import pandas as pd
import pytest
import torch

from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.synthesis import baselines
from hhsae_lightning.synthesis.baselines.benchmark import generator_class
from hhsae_lightning.synthesis.settings import GENERATORS, SynthesisSettings

pytestmark = pytest.mark.slow


def test_table_3_has_every_generator_at_both_doses(claims_run):
    table = pd.read_csv(claims_run / "tables/synthesis.csv")
    assert set(table["generator"]) == {"none", *GENERATORS} - {"ctgan", "tvae", "tabdiff"}
    assert (table[table["generator"] != "none"].groupby(["generator", "classifier"]).size() == 2).all()
    base = table["classifier"].map(table[table["generator"] == "none"].set_index("classifier")["auprc"])
    assert np.allclose(table["delta_auprc"], table["auprc"] - base)
    assert (table["delta_low"] <= table["delta_high"]).all()


def test_table_3_says_what_was_chosen_and_adds_nothing_only_where_it_says_so(claims_run):
    table = pd.read_csv(claims_run / "tables/synthesis.csv")
    chosen = table[table["dose"] == "chosen"]
    nothing = chosen["mix"] == "nothing"
    assert (chosen[nothing][["rows", "delta_auprc", "seen_gain"]] == 0).all(axis=None)
    assert chosen[~nothing & (chosen["generator"] != "class_weights")]["rows"].eq(500).all()
    fixed = table.query("generator == 'sampler' and dose == 'fixed'")
    assert fixed["mix"].isin(["steered", "duplicates"]).all() and (fixed["rows"] == 500).all()


def test_fidelity_tells_copies_and_poor_rows_from_good_ones(claims_run):
    found = pd.read_csv(claims_run / "tables/fidelity.csv").set_index("generator")
    assert found.loc["duplicates", "exact_copies"] == 500
    assert found.loc["duplicates", "closest_distance"] < 0.01
    assert found.loc["steered", "exact_copies"] == 0
    assert found.loc["steered", "column_shapes"] > found.loc["paper", "column_shapes"]


@pytest.mark.parametrize("name", ["smote", "tabdiff", "ctgan", "tvae"])
def test_baselines_give_legal_rows(name, claims_file):
    if name in ("ctgan", "tvae"):
        pytest.importorskip("ctgan", reason="needs the ctgan extra")
    data = TableDataModule(TableSettings(path=str(claims_file), label="fraud", id="claim")).prepare()
    settings = SynthesisSettings(budget_seconds=1, negatives=100)
    generator = generator_class(name, settings)(data.train, None, settings, 0)
    generator.fit()
    made = data.preprocessor.write(generator.sample(60))
    assert len(made) == 60
    assert made["hour"].between(0, 23).all()
    assert set(made["zip"]) <= {"00501", "01001", "90210"}


@pytest.mark.parametrize("name", ["ctgan", "tvae"])
def test_without_the_ctgan_package_the_message_says_how_to_get_it(name, monkeypatch):
    monkeypatch.setattr(baselines, "find_spec", lambda package: None)
    with pytest.raises(UserError, match=r"pip install '\.\[ctgan\]'"):
        generator_class(name, SynthesisSettings())


def test_tabdiff_stays_on_the_cpu_though_torch_lists_a_gpu(planted, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    generator = baselines.TabDiff(planted[1].train, None, SynthesisSettings(budget_seconds=0, negatives=20), 0)
    generator.fit()
    assert {weight.device.type for weight in generator.model.diffusion.parameters()} == {"cpu"}

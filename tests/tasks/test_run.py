import json
import subprocess
import time

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score
from support import COMMAND, QUICK, claims, cli, results, shell, table_arguments, weights

from experiments.tables import overrides
from hhsae_lightning import HHSAE
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.tasks import CONF

SMALL = ["model.n_atoms=64", "model.n_motifs=8", "probes.kinds=[linear]"]


def test_the_run_folder_has_its_public_format(claims_run):
    found = results(claims_run)
    assert (found["format"], found["steps"], found["data"]["simulated"]) == (1, 600, False)
    assert sum(found["data"]["rows"].values()) == 3000
    assert list(found["data"]["positives"]) == ["train", "val", "test"]
    assert {"load", "compile", "train", "probes", "discovery", "risk", "report"} <= set(found["seconds"])
    columns = {
        "tiers": "features probe fit_on evaluated_on auc auc_sd auprc gain gain_low gain_high",
        "modules": "module name role size atom_count entropy intensity lift lift_low lift_high "
        "p_adjusted confirmed stability",
        "synthesis": "generator classifier dose rows auc auc_sd auprc_sd recall_at_90_sd best_f1_sd "
        "delta_auprc delta_low delta_high",
    }
    for name, expected in columns.items():
        assert set(expected.split()) <= set(pd.read_csv(claims_run / f"tables/{name}.csv"))
    tiers = pd.read_csv(claims_run / "tables/tiers.csv").query("probe == 'linear'").set_index("features")
    assert len(tiers) == 10
    assert np.allclose(tiers["gain"], tiers["auc"] - tiers["auc"]["context"])
    assert found["metrics"]["test/synergy_gain"] == pytest.approx(tiers["gain"]["context+atoms"])


def test_a_loaded_model_repeats_the_runs_codes_and_scores_from_raw_rows(claims_run, claims_file, model):
    data = TableDataModule(TableSettings(path=str(claims_file), label="fraud", id="claim")).prepare()
    raw = pd.read_csv(claims_file).iloc[data.test.rows]  # pandas turns the zip codes into numbers
    assert (model.encode(raw).atoms != model.model_.network.encode(data.test.x).atoms).nnz == 0
    assert roc_auc_score(raw["fraud"], model.explain(raw)["risk"]) == pytest.approx(
        results(claims_run)["metrics"]["test/risk_auc"]
    )


def without_figures(run):
    """The model's index. Its figures are a record of the test rows, for a later check, and decide nothing.

    Its overrides name the file.
    """
    text = (run / "model/model.json").read_text()
    return json.loads(
        text, object_hook=lambda record: {key: record[key] for key in record if key not in ("figures", "overrides")}
    )


def test_same_seed_same_numbers_and_test_rows_change_nothing_that_is_saved(claims_file, tmp_path):
    test = TableDataModule(TableSettings(path=str(claims_file), label="fraud", id="claim")).prepare().test.rows
    changed = claims()
    changed.loc[test, ["amount", "shop", "age"]] = [1e7, "elsewhere", np.nan]
    changed.to_csv(tmp_path / "changed.csv", index=False)
    runs = {
        "first": (claims_file, 0),
        "again": (claims_file, 0),
        "changed": (tmp_path / "changed.csv", 0),
        "seed": (claims_file, 1),
    }
    for name, (path, seed) in runs.items():
        assert (
            cli(
                *table_arguments(path),
                *QUICK,
                "model.epoch_steps=100",
                f"seed={seed}",
                f"hydra.run.dir={tmp_path / name}",
            ).status
            == 0
        )
    first, again, other, seeded = (tmp_path / name for name in runs)
    assert results(first)["metrics"] == results(again)["metrics"] != results(other)["metrics"]
    assert weights(first) == weights(other) != weights(seeded)
    assert without_figures(first) == without_figures(other)
    assert HHSAE.load(first).sample(50, random_state=0).equals(HHSAE.load(other).sample(50, random_state=0))


def test_shuffled_labels_teach_nothing(tmp_path):
    frame = claims(12_000)
    frame.assign(fraud=np.random.default_rng(0).permutation(frame["fraud"])).to_csv(tmp_path / "t.csv", index=False)
    assert (
        cli(
            *table_arguments(tmp_path / "t.csv"),
            "model.epochs=5",
            "risk.steps=200",
            "data.test_share=0.5",
            "stages=[probes,discovery,risk]",
            f"hydra.run.dir={tmp_path}",
        ).status
        == 0
    )
    assert pd.read_csv(tmp_path / "tables/tiers.csv")["auc"].between(0.45, 0.55).all()
    assert results(tmp_path)["metrics"]["modules/confirmed"] == 0


@pytest.mark.parametrize("name", sorted({path.stem for path in (CONF / "experiment").glob("*.yaml")} - {"activations"}))
@pytest.mark.slow
def test_every_experiment_runs(name, tmp_path, request):
    extra = {
        "ieee": ["data.standin_rows=1200"],
        "mimic": ["data.standin_rows=2000"],
        "planted": ["data.rows=8000"],
        "demo": ["data.max_rows=4000"],
    }.get(name.split("_")[0])
    if name == "diabetes_subtypes":
        extra = [f"data.root={request.getfixturevalue('shared')}/diabetes130", "data.max_rows=3000"]
    if name == "sepsis_zero_shot":
        random = np.random.default_rng(0)
        columns = [
            "HR",
            "O2Sat",
            "Temp",
            "SBP",
            "MAP",
            "DBP",
            "Resp",
            "Lactate",
            "Age",
            "Gender",
            "Unit1",
            "Unit2",
            "HospAdmTime",
        ]
        for stay in range(160):
            (folder := tmp_path / f"training_set{'AB'[stay % 2]}").mkdir(exist_ok=True)
            hours = pd.DataFrame(random.normal(size=(25, 13)), columns=columns).assign(
                SepsisLabel=[0] * 24 + [int(stay % 5 == 0)]
            )
            hours.to_csv(folder / f"p{stay}.psv", sep="|", index=False)
        extra = [f"data.root={tmp_path}", f"data.cache={tmp_path}"]
    done = cli(
        f"+experiment={name}",
        *QUICK,
        *SMALL,
        *extra,
        "synthesis.rows=200",
        "synthesis.runs=1",
        f"hydra.run.dir={tmp_path}",
    )
    assert done.status == 0, done.err
    simulated = name.startswith(("ieee", "mimic", "planted", "demo"))
    assert results(tmp_path)["data"]["simulated"] == simulated == ("SIMULATED" in done.out)
    assert ("SIMULATED" in (tmp_path / "report.html").read_text()) == simulated
    if "zero_shot" in name:
        tiers = pd.read_csv(tmp_path / "tables/tiers.csv")
        assert {*tiers["fit_on"], *tiers["evaluated_on"]} == {"train", "test_cv", "test", "source"}
    if "subtypes" in name:
        assert {"motifs", "raw", "pca"} <= set(pd.read_csv(tmp_path / "tables/subtypes.csv")["features"])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=() if path.stem in ("flat", "no_motifs") else pytest.mark.slow)
        for path in sorted((CONF / "ablation").glob("*.yaml"))
    ],
)
def test_every_ablation_runs_and_changes_its_setting(name, claims_file, claims_run, tmp_path):
    done = cli(
        *table_arguments(claims_file),
        *QUICK,
        "model.epochs=6",
        "model.epoch_steps=10",
        f"ablation={name}",
        f"hydra.run.dir={tmp_path}",
    )
    assert done.status == 0, done.err
    ours, full = (results(folder)["config"]["model"] | {"epoch_steps": 0} for folder in (tmp_path, claims_run))
    assert (ours == full) == (name == "full")
    assert HHSAE.load(tmp_path).encode(claims(5)).context.shape[1] == (0 if name in ("no_l0", "flat") else 2)


def test_a_final_model_and_training_alone(claims_file, tmp_path):
    arguments = [*table_arguments(claims_file), *QUICK, f"hydra.run.dir={tmp_path}"]
    everything = "stages=[probes,discovery,risk,synthesis,report]"
    assert (
        cli(
            *arguments, "data.test_share=0", everything, "discovery.refits=1", "model.epoch_steps=100", "logger=csv"
        ).status
        == 0
    )
    assert pd.read_csv(tmp_path / "tables/tiers.csv").empty
    modules = pd.read_csv(tmp_path / "tables/modules.csv")
    assert results(tmp_path)["statements"]["confirmation"] == "cross_fit"
    assert modules["confirmed"].all()
    assert modules["stability"].max() > 0.5
    logged = pd.read_csv(next(tmp_path.rglob("metrics.csv")))
    assert logged[["epoch", "risk/loss", "motifs/loss"]].count().tolist() == [2, 1, 1]
    assert cli(*arguments, "stages=[]").status == 0
    assert sorted(path.stem for path in (tmp_path / "tables").iterdir()) == [
        "atom_rows",
        "atoms",
        "columns",
        "training",
    ]


MISTAKES = {
    "data.path=nowhere.csv": "no file at nowhere.csv",
    "data.label=froud": "Did you mean 'fraud'",
    "data.lable=fraud": "Did you mean 'data.label'",
    "ablation=no_lo": "Did you mean 'no_l0'",
    "discovery.method=lieden": "Did you mean 'leiden'",
    "stages=[probe]": "Did you mean 'probes'",
    "model.lr=fast": "model.lr",
    "model.k_atoms=99 model.n_atoms=10": "Lower model.k_atoms",
    "data.drop=age": "write 'data.drop=[age]'",
    "by=shop": "write 'by=[shop]'",
    "seed=0,1": "Add -m",
    "data.positive=<30": "<30 never occurs",
    "subtypes.truth=amont": "Did you mean 'amount'",
    "discovery.keep=nowhere": "no model.json",
    "discovery.cohort=nothing": "cannot be evaluated",
    "task=score": "needs model_dir=",
    "-m model.context=trained,nome": "Did you mean 'none'",
    "-m trainer=ddp hydra/launcher=joblib": "crashes under",
    "-m trainer=ddp hydra/launcher=submitit_slurm": "hydra.launcher.tasks_per_node=2",
    "logger.onlin=true": "Did you mean 'logger.online'",
    "task=score model_dir=a input=b output=c budget=0.5": "such as 1%",
}


@pytest.mark.parametrize(("mistake", "message"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_ends_with_its_cause_before_any_training(mistake, message, claims_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = cli(*table_arguments(claims_file), *mistake.split())
    assert (done.status, message in done.err, "Training" in done.err) == (1, True, False), done.err


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(claims_file, tmp_path):
    arguments = [*table_arguments(claims_file), "stages=[]", "model.epochs=40", "trainer.checkpoint_seconds=0"]
    assert cli(*arguments, f"hydra.run.dir={tmp_path / 'whole'}").status == 0
    folder = tmp_path / "killed"
    with subprocess.Popen([*COMMAND, *arguments, f"hydra.run.dir={folder}"], stdout=subprocess.DEVNULL) as process:
        while not list(folder.glob("*.ckpt")) and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert not (folder / "results.json").exists()
    assert "Resuming" in cli(*arguments, f"hydra.run.dir={folder}").out
    assert weights(folder) == weights(tmp_path / "whole")
    assert results(folder)["metrics"] == results(tmp_path / "whole")["metrics"]
    assert not list(folder.glob("checkpoint*"))


def test_help_imports_nothing_heavy():
    done = shell("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "task=score" in done.out
    assert not any(f"| {name}" in done.err for name in ("torch", "pandas", "hydra"))


@pytest.mark.parametrize("name", ["sepsis", "sepsis_a_to_b", "car_claims"])
@pytest.mark.slow
def test_real_tables_keep_their_signal_and_confirm_modules(name, shared, tmp_path):
    arguments = ["stages=[probes,discovery]", "data.test_share=0.5", "logger=none", f"hydra.run.dir={tmp_path}"]
    assert cli(*overrides(name), *arguments).status == 0
    assert results(tmp_path)["metrics"]["test/gain_over_raw"] >= -0.015
    assert len(pd.read_csv(tmp_path / "tables/modules.csv").query("confirmed and lift >= 2")) >= (
        2 if name == "sepsis" else 1
    )


@pytest.mark.slow
def test_the_mimic_demo_runs_from_raw_files_to_a_report(shared, tmp_path):
    label = ["data.cases.icd9=[428]", "data.cases.icd10=[I50]", f"data.cache={tmp_path}"]
    done = cli("data=mimic", f"data.root={shared}/mimic_iv_demo", *label, *QUICK, f"hydra.run.dir={tmp_path}")
    assert "excluded: other admissions of case patients" in done.out
    assert "Creatinine (mg/dL, lab)" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cofiring"),
    [
        ("model=auto", False),
        ("model=paper", True),
        ("model=wide", True),
        ("+experiment=ieee_zero_shot", True),
        ("model=paper discovery.method=cases", False),
    ],
)
def test_the_papers_model_brings_the_papers_modules(arguments, cofiring):
    shown = yaml.safe_load(cli(*arguments.split(), "--cfg", "job").out)
    assert DiscoverySettings(**shown["discovery"]).is_cofiring == cofiring


def test_a_users_own_config_folder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/mine.yaml").write_text("defaults: [planted, _self_]\nrows: 1234\n")
    done = cli("--config-dir", tmp_path, "-m", "data=mine", "stages=[]", *QUICK, f"hydra.sweep.dir={tmp_path / 'out'}")
    assert "1,234 rows" in done.out
    assert (tmp_path / "out/dashboard.html").exists()


def test_a_sampled_run_reports_the_whole_table(tmp_path):
    frame = claims(4000)
    others = frame[frame["fraud"] == 0]
    pd.concat([frame.head(2000), *[others] * 30]).to_parquet(tmp_path / "t.parquet")
    rows, cases = 2000 + 30 * len(others), frame["fraud"].head(2000).sum()
    settings = ["data.max_others=2000", "stages=[discovery,risk,report]", f"hydra.run.dir={tmp_path}/run"]
    assert "random sample of 2,000" in cli(*table_arguments(tmp_path / "t.parquet"), *QUICK, *settings).out
    page = (tmp_path / "run/report.html").read_text()
    assert f"{rows:,} rows and" in page
    assert f"with {cases} cases ({100 * cases / rows:.2g}%). The run used {2000 + cases:,} of the rows." in page
    assert "random sample of 2,000" in page.split("<section")[0]
    assert "A guess gets an AUPRC of 0.001" in page
    assert "The riskiest 0.1% of the rows hold" in page
    assert "Some rows stand for several" in page

"""How often the pages give a verdict when there is nothing to find, and whether a real effect is still called.

python -m experiments.studies.null_studies report      # 60 SIMULATED tables of noise at each number of cases
python -m experiments.studies.null_studies dashboard   # 60 sweeps per design, of runs that differ only by luck
python -m experiments.studies.null_studies effect      # no_l0 against full, on SIMULATED planted rows

Training is cut short to make this affordable. That does not help the test: no model can learn a label that is noise.
"""

import subprocess
import sys
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.common import OUTPUTS, gather, keep, show
from hhsae_lightning.analysis.run import run as fit_and_analyse
from hhsae_lightning.analysis.settings import ReportSettings, RunSettings
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.report import dashboard, findings, kinds
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.storage.records import describe_data
from hhsae_lightning.storage.runs import Run, find_runs
from hhsae_lightning.sweeps.study import Study, studies

STUDIES = 60
CASES = (7, 25, 200)
SEEDS, RATES = 5, [0.01 + step * 1e-6 for step in range(4)]
DESIGNS = [(2, 3), (4, 3)]  # variants, seeds


def noise_run(cases: int, seed: int) -> Run:
    """The default stages on 1,000 rows of noise."""
    random = np.random.default_rng([cases, seed])
    frame = pd.DataFrame(random.normal(size=(1000, 8))).add_prefix("x")
    frame = frame.assign(shop=random.choice(list("abcd"), 1000), label=random.permutation(1000) < cases)
    data = TableDataModule(TableSettings(label="label"), seed, frame=frame).prepare()
    recipe = RunSettings(
        seed,
        model=ModelSettings(epochs=1, epoch_steps=50),
        trainer=TrainerSettings(progress_bar=False),
        risk=RiskSettings(steps=50, lessons=2000),
        report=ReportSettings(map=False),
    )
    found = fit_and_analyse(data, recipe)
    results = {"data": describe_data(data), "metrics": found.metrics, "statements": found.statements}
    return Run(Path(), results | {"config": asdict(recipe)}, found.tables)


def judge_reports(cases: int, seeds: range) -> pd.DataFrame:
    lines = []
    for run in map(partial(noise_run, cases), seeds):
        risk, contrasts = run.table("risk"), run.table("contrasts").query("contrast != 'denoising_delta'")
        ends = [(risk["auc_low"][0] - 0.5, np.inf), (risk["gap_low"][1], risk["gap_high"][1])]
        ends += zip(contrasts["low"], contrasts["high"], strict=True)
        line = {"cases": cases, "studies": 1, "any verdict": bool(findings.verdicts(run))}
        line["a kind confirmed"] = bool(kinds.confirmed(kinds.described(run)))
        lines.append(line | {"a 95% interval leaves out no effect": any(low > 0 or high < 0 for low, high in ends)})
    return pd.DataFrame(lines)


def report() -> None:
    for first in range(0, STUDIES, 20):
        for cases in CASES:
            keep("null_reports", f"{cases}-{first}", partial(judge_reports, cases, range(first, first + 20)))
    show("Reports on noise [SIMULATED]", gather("null_reports").groupby("cases").sum(), ".0f")


def sweep(name: str, *overrides: str) -> list[Run]:
    folder = OUTPUTS / name
    command = [sys.executable, "-m", "hhsae_lightning", "-m", "+experiment=planted_subtypes", "logger=none"]
    command += ["trainer.progress_bar=false", *overrides]
    subprocess.run([*command, f"hydra.sweep.dir={folder}"], check=True, stdout=subprocess.DEVNULL)
    return find_runs(folder)[0]


def relabelled(run: Run, lr: float) -> Run:
    config = run.results["config"]
    return replace(run, results=run.results | {"config": config | {"model": config["model"] | {"lr": lr}}})


def dashboards() -> None:
    """One pool of trained runs serves all sweeps. Each deals a seed's runs out to the variants at random."""
    small = ["data.rows=4000", "data.features=24", "data.positives=0.06", "data.noise=0.7", "data.subtypes=3"]
    quick = ["model.epochs=4", "risk.steps=100", "risk.lessons=5000", "stages=[probes,discovery,risk]"]
    swept = [f"model.lr={','.join(f'{lr:g}' for lr in RATES)}", f"seed=range({SEEDS})"]
    pool = sweep("null_sweep", *small, *quick, *swept)
    by_seed = [[run for run in pool if run.results["seed"] == seed] for seed in range(SEEDS)]
    random, lines = np.random.default_rng(0), []
    for variants, seeds in sorted(DESIGNS * STUDIES):
        runs = [
            relabelled(by_seed[seed][place], lr)
            for seed in random.choice(SEEDS, seeds, replace=False)
            for lr, place in zip(RATES[:variants], random.permutation(len(RATES)), strict=False)
        ]
        study = Study("null", runs)
        called = any(table["clear"].any() for table in study.verdicts)
        gaps = [gap for _, key, gap in study.gaps() if key.measure == "auc"]
        by_rows = any(abs(gap.value) > 1.96 * gap.row_variance**0.5 for gap in gaps)
        lines.append((variants, seeds, 1, called, by_rows))
    columns = ["variants", "seeds", "studies", "any verdict", "any, by the test rows alone"]
    show("Null sweeps [SIMULATED]", pd.DataFrame(lines, columns=columns).groupby(columns[:2]).sum(), ".0f")


def effect() -> None:
    [study] = studies(sweep("real_effect", "ablation=full,no_l0", "seed=0,1,2", "stages=[probes,discovery]"))
    show("no_l0 against full [SIMULATED]", dashboard.differences(study).set_index("figure"))


if __name__ == "__main__":
    parts = {"report": report, "dashboard": dashboards, "effect": effect}
    for name in sys.argv[1:] or parts:
        parts[name]()

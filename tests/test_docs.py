"""Run what a user will copy."""

import ast
import re
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import write_api
import write_reference
from support import QUICK, claims, cli, results

from hhsae_lightning import HHSAE
from hhsae_lightning.check.stage import Check
from hhsae_lightning.storage.outputs import CHECK_TABLES, RUN_TABLES, SCORED_COLUMNS

ROOT = Path(__file__).parents[1]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs a page's `python` and `sh` blocks, and returns the names that they define. `bash` blocks are only shown."""
    monkeypatch.chdir(tmp_path)

    def run(page, *quicker):
        names, text = {}, (ROOT / "docs" / page).read_text(encoding="utf-8")
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                exec(code, names)
                continue
            for command in code.replace("\\\n", "").splitlines():
                done = cli(*shlex.split(command)[3:], *([] if "task=" in command else ["logger=none", *quicker]))
                assert done.status == 0, done.err
        return names

    return run


def test_the_tutorial_runs(follow):
    names = follow("tutorial.md")
    largest = " | ".join(names["model"].modules_["name"][:2])
    assert all(words in largest for words in ("amount >", "hour <=", "country = abroad", "account_days <="))
    assert len(names["cases"]) == 1000
    assert set(names["named"].modules_["name"]) == {"night", "abroad"}


def test_fifteen_cases_become_named_kinds(follow):
    assert follow("tutorial-few.md", "risk.steps=300")["table"]["fraud"].count() == 15
    assert set(pd.read_csv("second/tables/modules.csv")["name"]) >= {"large", "rapid", "distant"}
    assert "The last round" in Path("second/report.html").read_text(encoding="utf-8")


def test_the_score_can_be_defended(follow):
    names = follow("tutorial-decisions.md")
    risks, changed, checked = names["risks"], names["changed"], names["checked"]
    assert np.diff(risks).min() >= -1e-7 and risks[-1] > 2 * risks[0]
    assert checked.protected["group"].tolist() == ["f", "m"]
    assert checked.proxies["feature"].tolist() == ["hours"]
    assert changed["found"].mean() > 0.9 and not names["model"].predict(changed[changed["found"]][[*names["X"]]]).any()


def test_the_autoencoder_trains_alone(follow):
    names = follow("autoencoder.md", "model.epochs=2")
    assert names["rebuilt"].shape == names["vectors"].shape
    scored = pd.read_csv("modules.csv").join(pd.read_csv("texts.csv")).dropna(subset="module")
    assert np.mean([title in name for title, name in zip(scored["title"], scored["module_name"], strict=True)]) > 0.9


@pytest.mark.slow
def test_the_walk_through_on_car_claims_runs(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cars, page = pd.read_csv(shared / "car_claims/fraud_oracle.csv.gz"), (ROOT / "docs/kinds.md").read_text()
    cars.query("Year < 1996").to_csv("1994-1995.csv", index=False)
    cars.query("Year == 1996").to_csv("1996.csv", index=False)
    Path("edits.yaml").write_text(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])
    for command in re.findall(r"^python -m hhsae_lightning (.*)", page, re.MULTILINE):
        quicker = [] if "task=" in command else ["logger=none", "stages=[risk,discovery]", "model.epochs=2"]
        assert cli(*command.split(), *quicker).status == 0
        if "task=ask" in command:
            questions = pd.read_csv("questions.csv")
            questions.assign(answer=questions["BasePolicy"]).to_csv("questions.csv", index=False)
    assert {"Collision", "All Perils"} <= set(HHSAE.load("answered").modules_["name"])
    first, checked, second = (pd.read_csv(f"{run}/tables/modules.csv") for run in ("first", "check", "second"))
    assert "AddressChange_Claim = 2 to 3 years" in first["name"][first["lift"].idxmax()]
    names = ["Policy holder at fault", "Third party after a move"]
    assert checked.set_index("name")["confirmed"][names].all()
    assert second.set_index("name")["status"][names].tolist() == ["kept", "kept"]
    assert second.set_index("name")["module"][names].tolist() == [0, len(first)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_in_the_docs_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("writer", [write_api, write_reference], ids=["api", "reference"])
def test_the_generated_pages_are_current(writer):
    assert writer.PAGE.read_text(encoding="utf-8") == writer.page(), "Run `make docs`."


def test_every_table_is_described(claims_run):
    """One run cannot write them all, so the source names the others."""
    tree = ast.parse((ROOT / "src/hhsae_lightning/analysis/run.py").read_text(encoding="utf-8"))
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func) == "self.add"]
    added = {keyword.arg for call in calls for keyword in call.keywords}
    assert {*results(claims_run)["tables"], *added} == set(RUN_TABLES)
    assert {field.name for field in fields(Check) if field.type is pd.DataFrame} == set(CHECK_TABLES)


def test_every_scored_column_is_described(model):
    scored = model.explain(claims(50), budget=5, value="amount", threshold=0.5)
    assert {re.sub(r"\d", "N", name) for name in scored} == set(SCORED_COLUMNS)


def test_the_core_files_are_named_in_their_reading_order():
    named = re.findall(r"`([a-z_/]+\.py)`", (ROOT / "docs/development.md").read_text())
    assert len(named) > 30
    assert [
        name for name in named if not any((top / name).exists() for top in (ROOT, ROOT / "src/hhsae_lightning"))
    ] == []


@pytest.mark.slow
def test_the_main_job_runs_from_a_wheel_outside_the_checkout(tmp_path):
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        "site",
        ROOT,
    ]
    subprocess.run(install, cwd=tmp_path, check=True)
    code = "import sys; sys.path.insert(0, 'site'); from hhsae_lightning import __main__ as m\n"
    code += "assert 'site' in m.__file__; sys.exit(m.main())"
    arguments = [
        "data=planted",
        "data.rows=1500",
        *QUICK,
        "trainer.fused=false",
        "stages=[report]",
        "hydra.run.dir=run",
    ]
    subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, check=True)
    assert results(tmp_path / "run")["steps"] == 30
    assert (tmp_path / "run/report.html").exists()

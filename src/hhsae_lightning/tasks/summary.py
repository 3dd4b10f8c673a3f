"""What a run prints of its findings. It fits a screen, and the report has the rest."""

from hhsae_lightning.report import decisions, findings, kinds, network, tables
from hhsae_lightning.report.words import percent
from hhsae_lightning.storage.runs import REPORT, Run
from hhsae_lightning.tasks.terminal import say, show


def show_kinds(run: Run) -> None:
    run, simulated = kinds.with_gaps_in_words(run), " [SIMULATED]" * run.results["data"]["simulated"]
    print()
    say(" ".join(kinds.lead(run)))
    show(f"Kinds{simulated}", table := tables.kinds_on_screen(run))
    for name, sentence in kinds.made_in(run, table.to_csv()).items():
        say(f"{name}: {sentence}")
    print(flush=True)


def show_findings(run: Run) -> None:
    if not network.is_labelled(run):
        say(network.about_dictionary(run))
        if len(modules := run.table("modules").head(tables.SCREEN_LINES)):
            show("The largest modules", modules[["module", "name"]].assign(rows=modules["share"].map(percent)))
    if len(run.table("alert_budget")):
        print(findings.top_rows(run) + " That is on validation rows." * (not run.results["data"]["rows"]["test"]))
    for sentence in decisions.about_threshold(run):
        say(sentence)
    for title, table in tables.headline(run).items():
        show(title + " [SIMULATED]" * run.results["data"]["simulated"], table)
    budget = run.results["config"]["synthesis"]["budget_seconds"]
    if budget is not None and {"ctgan", "tvae", "tabdiff"} & set(run.table("fidelity").get("generator", ())):
        print(f"\nCTGAN, TVAE and TabDiff had {budget:g} s each to fit: far below their published training.")


def show_paths(run: Run) -> None:
    print()
    if (run.folder / REPORT).exists():
        print(f"Report: {run.folder / REPORT}")
    print(f"Run folder: {run.folder}", flush=True)

"""Fill the templates. Each page is one file, with Plotly inside it, and asks for nothing."""

import json
import os
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from hhsae_lightning.data.words import MARKED
from hhsae_lightning.report import dashboard, decisions, findings, kinds, network, tables, words
from hhsae_lightning.report.figures import colour, draw_results
from hhsae_lightning.storage.runs import DASHBOARD, REPORT, Run
from hhsae_lightning.sweeps.study import Study

MOST_EMBEDDED = 50_000  # rows of each list


def draw_run(run: Run) -> dict[str, Figure]:
    return draw_results(run := kinds.with_gaps_in_words(run)) | network.draw(run) | decisions.draw(run)


def as_records(rows: pd.DataFrame) -> dict[str, list]:
    """For page.js: `columns`, and the `data` of as many rows as a page can hold."""
    return json.loads(rows.head(MOST_EMBEDDED).to_json(orient="split", index=False, double_precision=6))


def render(template: str, run: Run | None, figures: dict[str, Figure], **context: object) -> str:
    """A template extends page.html, takes its parts from parts.html, and has the functions of `words` as filters."""
    pages = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    pages.filters |= {name: getattr(words, name) for name in ("number", "percent", "rate", "listed")}
    pages.filters |= {"parts_around_mark": MARKED.split}
    pages.filters |= {"counted": words.count, "plain": lambda chart: json.loads(chart.to_json()), "records": as_records}
    pages.globals |= {"tables": tables, "kinds": kinds, "findings": findings, "network": network, "words": words}
    pages.globals |= {"decisions": decisions, "colour": colour}
    pages.globals |= {"MOST_EMBEDDED": MOST_EMBEDDED, "made": kinds.made_columns(run) if run else {}}
    context |= {"run": kinds.with_gaps_in_words(run), "results": run.results} if run else {}
    return pages.get_template(template).render(plotly=get_plotlyjs() if figures else "", figures=figures, **context)


def render_report(run: Run, figures: dict[str, Figure] | None = None) -> str:
    config = yaml.safe_dump(run.results["config"], sort_keys=False, allow_unicode=True)
    template = "report.html" if network.is_labelled(run) else "browser.html"
    return render(template, run, draw_run(run) if figures is None else figures, config=config)


def render_model(run: Run) -> str:
    """`run` is a model's `stored_run`."""
    return render("model.html" if network.is_labelled(run) else "browser.html", run, {})


def render_dashboard(studies: list[Study], failed: pd.DataFrame, folder: Path) -> str:
    """`folder` is where the page will lie. A link to a run's report tells that page the way back."""

    def way(start: Path, end: Path) -> str:
        return quote(Path(os.path.relpath(end, start)).as_posix())

    places = [run.folder for study in studies for run in study.runs if (run.folder / REPORT).exists()]
    links = {place: f"{way(folder, place / REPORT)}#back={way(place, folder / DASHBOARD)}" for place in places}
    drawn = {f"{n}/{name}": chart for n, study in enumerate(studies) for name, chart in dashboard.draw(study).items()}
    return render("dashboard.html", None, drawn, studies=studies, failed=failed, links=links, sweep=dashboard)

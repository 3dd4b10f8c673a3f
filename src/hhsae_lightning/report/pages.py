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

from hhsae_lightning.comparison.study import Study
from hhsae_lightning.report import published, tables
from hhsae_lightning.report.figures import draw_run
from hhsae_lightning.report.findings import findings
from hhsae_lightning.report.style import colour
from hhsae_lightning.report.sweep_figures import draw_study
from hhsae_lightning.storage.runs import REPORT, Run


def render(template: str, **context: object) -> str:
    pages = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters |= {"plain": lambda figure: json.loads(figure.to_json()), "number": tables.number}
    return pages.get_template(template).render(plotly=get_plotlyjs(), tables=tables, colour=colour, **context)


def render_report(run: Run, figures: dict[str, Figure] | None = None) -> str:
    config = yaml.safe_dump(run.results["config"], sort_keys=False, allow_unicode=True)
    drawn = draw_run(run) if figures is None else figures
    return render("report.html", run=run, results=run.results, findings=findings(run), figures=drawn, config=config)


def render_dashboard(studies: list[Study], failed: pd.DataFrame, folder: Path) -> str:
    """`folder` is where the page will lie, for its links to the runs' reports."""
    reports = (run.folder / REPORT for study in studies for run in study.runs)
    links = {path.parent: quote(Path(os.path.relpath(path, folder)).as_posix()) for path in reports if path.exists()}
    drawn = [(study, draw_study(study)) for study in studies]
    return render("dashboard.html", studies=drawn, failed=failed, links=links, published=published)

"""The pages and short tables of a fitted estimator and of its checks."""

import html
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, is_dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from tabulate import tabulate

from hhsae_lightning import __version__
from hhsae_lightning.analysis.settings import RunSettings
from hhsae_lightning.check.stage import Check, check, rows_to_check
from hhsae_lightning.data.splits import listed
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.labelled import frame_part, part_mismatches, unlabelled_part
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.labels import NO_LABEL
from hhsae_lightning.report import check_tables, findings, kinds, tables
from hhsae_lightning.report.kinds import stored_run
from hhsae_lightning.storage.records import describe_check, describe_fit
from hhsae_lightning.storage.runs import Run
from hhsae_lightning.writing import write_text

if TYPE_CHECKING:
    from hhsae_lightning.pipeline.fit import Results


def page_path(path: str | PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UserError(f"A report is one web page, so {str(path)!r} must be a file whose name ends in .html.")
    return path


def as_html(lead: str, shown: dict[str, pd.DataFrame]) -> str:
    """A sentence and tables by title. The class keeps Jupyter from reading text between dollar signs as TeX."""
    parts = [f"<p>{html.escape(title)}</p>{table.to_html(index=False)}" for title, table in shown.items() if len(table)]
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(lead)}</b></p>{"".join(parts)}</div>'


def plain_setting(value: object) -> object:
    """A group of settings as a dict, and a user's class or function by its name."""
    return vars(value) if is_dataclass(value) and not isinstance(value, type) else repr(value)


def run_of_fit(found: "Results", recipe: RunSettings) -> Run:
    """What the command line would have written, less single rows."""
    data = found.data
    results = describe_fit(found, recipe, {}) | {
        "warnings": data.warnings_without_cells,
        "versions": {"hhsae_lightning": __version__},
        "config": json.loads(json.dumps(recipe, default=plain_setting)),
    }
    return Run(Path(), results, found.tables)


def write_report(model: Model, run: Run | None, path: str | PathLike[str]) -> Path:
    """The whole report of a fit's `run`, or else the short one of the model."""
    from hhsae_lightning.report.pages import render_model, render_report  # Plotly is slow to import

    write_text(path := page_path(path), render_model(stored_run(model)) if run is None else render_report(run))
    return path


def model_html(model: Model) -> str:
    run = stored_run(model)
    if model.label == NO_LABEL:
        return as_html("Modules are groups of motifs that fire together.", {"Modules": run.table("modules")})
    lead = " ".join([*kinds.lead(run), *(finding.text for finding in findings.findings(run))])
    return as_html(lead + " [SIMULATED]" * model.simulated, {"Kinds": tables.kinds_on_screen(run)})


@dataclass(frozen=True, repr=False)
class Checked(Check):
    """A check that can show itself, and write its page."""

    _run: Run = field(compare=False)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the page of `task=check` to an `.html` file, and return its path."""
        from hhsae_lightning.report.check_page import render_check  # Plotly is slow to import

        write_text(path := page_path(path), render_check(self._run))
        return path

    def _lead(self) -> str:
        data = self._run.results["data"]
        return " ".join([*check_tables.lead(self._run), *data["notes"]]) + " [SIMULATED]" * data["simulated"]

    def _repr_html_(self) -> str:
        return as_html(self._lead(), check_tables.for_terminal(self._run))

    def __repr__(self) -> str:
        shown = [(title, table) for title, table in check_tables.for_terminal(self._run).items() if len(table)]
        texts = [f"{title}\n{tabulate(table.to_dict('list'), 'keys', disable_numparse=True)}" for title, table in shown]
        return "\n\n".join([self._lead(), *texts])


def check_frame(
    model: Model,
    frame: pd.DataFrame,
    y: Any = None,
    by: Any = None,
    *,
    time: str | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    findings: Sequence[str] = (),
) -> Checked:
    """`y` may be None or unusable, and `by` names columns of `frame`. `findings` are those of making its history."""
    labelled = partial(frame_part, model, frame, y, time=time, groups=groups, sample_weight=sample_weight)
    every_row = partial(unlabelled_part, model, frame, time, groups, sample_weight)
    part, everything = (every_row(),) * 2 if y is None else rows_to_check(labelled, every_row)
    found = check(
        model, part, listed(by), findings=[*findings, *part_mismatches(model, everything)], everything=everything
    )
    return Checked(
        **vars(found), _run=Run(Path(), describe_check(model, part.table, found, "these rows"), found.tables())
    )

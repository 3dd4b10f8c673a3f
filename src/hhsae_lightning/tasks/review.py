"""`task=ask` writes questions for an analyst. `task=review` makes a new model from the answers, or from edits."""

from functools import partial
from pathlib import Path

import pandas as pd
import yaml

from hhsae_lightning.analysis.kinds import row_lines
from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.answers import match_answers, read_answers
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.labelled import guard
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import unclashed
from hhsae_lightning.report.kinds import stored_run
from hhsae_lightning.report.pages import render_model
from hhsae_lightning.review.answers import by_motif
from hhsae_lightning.review.ask import QUESTIONS, ask, check_count
from hhsae_lightning.review.edits import Edits
from hhsae_lightning.review.stage import edited_kinds, review
from hhsae_lightning.storage import models
from hhsae_lightning.storage.runs import REPORT
from hhsae_lightning.tasks import summary
from hhsae_lightning.tasks.commands import free, next_steps, using
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.labelled import read_labelled, rows_at
from hhsae_lightning.writing import check_output, write_table, write_text


class EditsLoader(yaml.BaseLoader):
    """Reads every value as text, or the name 1.10 would become 1.1, and lets no repeated key replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [str(key.value) for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{repeated[0]!r} is given twice; join the two")
        return super().construct_mapping(node, deep)


def read_edits(path: Path) -> Edits:
    try:
        given = yaml.load(path.read_bytes(), EditsLoader)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read edits={path}: {' '.join(str(error).split())[:300]}") from error
    if isinstance(given, dict):
        given = {key: value for key, value in given.items() if value not in ("", "null", "~")}
    return Edits.read(given or {})


def main(job: Job) -> None:
    config = job.config
    model, output = job.model(), Path(str(config.output)).expanduser()
    edits = Edits() if config.edits is None else read_edits(Path(config.edits).expanduser())
    edited_kinds(model, edits)  # a bad edit is named before the rows are read
    if (lines := None if config.answers is None else read_answers(config.answers)) is not None:
        by_motif(model)
    part, names = read_labelled(model, config, guard(config.force)), None
    if lines is not None:
        cases = in_cohort(part, model.kinds.cohort if model.kinds else None, "discovery.cohort")
        names = match_answers(lines, rows_at(model, config, part.places[cases]), part.table.id)
    reviewed = review(model, edits, part, config.seed, names)
    models.save(reviewed, output)
    run = stored_run(reviewed)
    run.folder, run.results["commands"] = output, next_steps(job, reviewed, output, config.input)
    write_text(output / REPORT, render_model(run))
    for note in part.table.notes:
        print(note)
    summary.show_kinds(run)
    print(f"Report: {output / REPORT}\nModel: {output}")


def questions_about(model: Model, part: Part, config: Config) -> pd.DataFrame:
    """Cases of `part` with their cells as `config.input` has them, their reasons, and an empty answer."""
    lines = ask(model, part, config.rows or QUESTIONS, partial(rows_at, model, config), config.seed)
    if "reasons" in (said := row_lines(model, part.select(pd.Index(part.places).get_indexer(lines.index)))):
        lines.insert(lines.shape[1] - 1, unclashed("reasons", lines.columns), said["reasons"].to_numpy())
    return lines.astype({lines.columns[-1]: "string"})


def write_questions(job: Job) -> None:
    config, output = job.config, Path(str(job.config.output)).expanduser()
    check_output(output)
    by_motif(model := job.model())  # these two are refused before the rows are read
    check_count(config.rows or QUESTIONS)
    write_table(output, questions := questions_about(model, read_labelled(model, config, guard(config.force)), config))
    print(
        f"Wrote {len(questions)} questions: {output}\n"
        f"Write your name for each case's kind in the column `{questions.columns[-1]}`, or leave it blank. Then run:\n"
        f"  {using(job, 'review', answers=output, output=free(output.with_name('reviewed')))}"
    )

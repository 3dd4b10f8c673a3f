"""An analyst's answers: the names in a file of questions, and the way back to the rows that they are about."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import GAPS, as_text, code_key, fold, level_key, spell
from hhsae_lightning.reading.files import read_parts
from hhsae_lightning.reading.labels import label_key
from hhsae_lightning.reading.numerals import read_numbers
from hhsae_lightning.reading.settings import ReadSettings

MOST_NAMES = 50
NO_CASE = {"0", "nocase", "notacase", "ok", "okay", "normal"}  # the first stands for every word for no
NARROWING = 3  # columns, by which the rows that a line may be are found before all its cells are compared
NO_ANSWER = {*GAPS, "notsure", "unsure", "don'tknow", "dontknow", "idon'tknow", "??", "???", "-"}


def name_key(name: object) -> str:
    """What is left of a name without its letter case and its spaces."""
    return level_key(name).replace(" ", "")


def given_names(answers: pd.Series) -> pd.Series:
    """The `answers` that name a kind, each in the commonest spelling of that name."""
    names = answers.dropna().map(lambda name: " ".join(spell(name).split())).astype(object)
    names = names.str.replace(r"^'(?=[=+@-])", "", regex=True)  # the quote that kept it from being a formula
    keys = names.map(name_key)
    names, keys = (values[~keys.str.rstrip(".").isin(NO_ANSWER)] for values in (names, keys))
    if not len(names):
        raise UserError("No case has an answer. Write the name of its kind in the column `answer`, for a few at least.")
    if keys.nunique() > MOST_NAMES:
        raise UserError(
            f"The answers hold {keys.nunique():,} names, and the limit is {MOST_NAMES}. Give one kind one name."
        )
    spellings = {key: own.value_counts(sort=False).idxmax() for key, own in names.groupby(keys.to_numpy())}
    return keys.map(spellings)


def read_answers(path: str) -> pd.DataFrame:
    """Under their lines in the file. We wrote it in UTF-8, so the input's spelling says nothing about it."""
    try:
        return pd.concat(batch.rows for batch in read_parts(path, ReadSettings(header=True)))
    except UserError as error:
        if isinstance(error.__cause__, UnicodeError):
            raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or as a workbook.') from error
        raise


def rounding_of(values: np.ndarray) -> float:
    """The largest power of ten that divides all `values`. A spreadsheet rounds to tens only from twelve digits on."""
    values = values[np.isfinite(values)]
    coarsest = 0 if np.abs(values).max(initial=0) < 1e11 else 15
    steps = (10.0**power for power in range(coarsest, -16, -1))
    return next((step for step in steps if np.allclose(np.round(values / step) * step, values, 1e-15, 0)), 0.0)


def agreement(asked: pd.Series, cases: pd.Series) -> np.ndarray:
    """Whether each of the `asked` cells is each case's, perhaps rounded -> (asked, cases)."""
    ours, theirs = (read_numbers(column.astype(object), None) for column in (asked, cases))
    if len(ours.strays) or len(theirs.strays):
        keys = pd.factorize(
            np.array([code_key(cell or "") for c in (asked, cases) for cell in as_text(c).to_pylist()])
        )[0]
        return keys[: len(asked), None] == keys[len(asked) :]
    both_gaps, tolerance = np.isnan(ours.values)[:, None] & np.isnan(theirs.values), 0.501 * rounding_of(ours.values)
    # A number is rounded to 32 bits or to 15 digits on the way, but a whole one may be an id.
    tolerance += 1e-7 * np.abs(theirs.values) * (theirs.values % 1 != 0)
    return both_gaps | (np.abs(ours.values[:, None] - theirs.values) <= tolerance)


def answer_column(lines: pd.DataFrame) -> pd.Series:
    if not (found := [name for name in lines if fold(name).rstrip("_") == "answer"]):
        raise UserError("The answers have no column `answer`. Fill in the file that task=ask or task=search wrote.")
    return lines[found[-1]]


def match_lines(lines: pd.DataFrame, rows: pd.DataFrame, id: str | None, noun: str) -> pd.Index:
    """The index of the one of `rows` that each of the `lines` is. Messages call a row a `noun`.

    A spreadsheet may have sorted the lines, rounded their numbers and respelled their dates, so a column that was
    respelled throughout is left out, unless it is the `id`. A line must equal just one row in all the others.
    """
    own, advice = {fold(name): name for name in rows}, "Give the input that was asked about"
    if not (shared := [name for name in lines if fold(name) in own]) or not len(rows):
        raise UserError(f"The answers share no column with the input, or the input has no such {noun}. {advice}.")
    agrees = np.array([agreement(lines[name], rows[own[fold(name)]]) for name in shared])
    kept = agrees[:, np.arange(len(lines)), agrees.sum(0).argmax(1)].mean(1) > 0.5
    kept |= [id is not None and fold(name) == fold(id) for name in shared]
    equal = agrees[kept].all(0) & (kept.mean() >= 0.5)  # (lines, rows)
    if not (matched := equal.any(1)).all():
        raise UserError(
            f"{(~matched).sum()} of the answered rows, such as that of line {lines.index[~matched][0]}, are not among "
            f"the input's {noun}s. {advice}, and change only the column `answer`."
        )
    rows, equal = rows[equal.any(0)], equal[:, equal.any(0)]
    best, copies = equal.argmax(1), rows.astype(str).groupby(list(rows), dropna=False).ngroup().to_numpy()
    if (unclear := (equal & (copies != copies[best, None])).any(1)).any():
        raise UserError(
            f"The answer of line {lines.index[unclear][0]} fits several of the input's {noun}s. "
            "Keep all the columns of the questions, or at least the id."
        )
    return rows.index[best]


def match_answers(lines: pd.DataFrame, cases: pd.DataFrame, id: str | None = None) -> pd.Series:
    """The names that `lines` give, under the index of the row of `cases` that each line is."""
    names = given_names(answers := answer_column(lines))
    found = match_lines(lines.drop(columns=answers.name).loc[names.index], cases, id, "case")
    return names.set_axis(found).groupby(level=0).last()


def match_round(path: str, rows: pd.DataFrame, id: str | None) -> pd.Series:
    """The answer of each line of a file, under the place of its row among `rows`. An open question has a gap."""
    lines, own = read_answers(path), {fold(name): name for name in rows}
    shared = sorted((name for name in lines if fold(name) in own), key=lambda name: -lines[name].nunique())
    keys = [name for name in shared if id is not None and fold(name) == fold(id)] or shared[:NARROWING]
    near = np.zeros(len(rows), bool)
    for name in keys:
        near |= agreement(lines[name], rows[own[fold(name)]]).any(0)
    answers = answer_column(lines)
    try:
        found = match_lines(lines.drop(columns=answers.name), rows.reset_index(drop=True)[near], id, "row")
    except UserError as error:
        raise UserError(f"data.answers has {path}. {error}") from error
    return answers.set_axis(found)


def outcome_of(answer: object) -> int:
    """1 for a case, 0 for no case, and -1 for a question that was left open."""
    key = "" if pd.isna(answer) else label_key(name_key(spell(answer)).rstrip(".!"))
    return 0 if key in NO_CASE else -1 if key in NO_ANSWER else 1


def read_rounds(paths: Sequence[str], rows: pd.DataFrame, id: str | None) -> pd.DataFrame:
    """By place, each row that was asked about: its `round` from 1, its label `y` or -1, and any `name` of its kind.

    A later answer replaces an earlier one.
    """
    rounds = [match_round(path, rows, id).to_frame("name").assign(round=n) for n, path in enumerate(paths, start=1)]
    lines = pd.concat(rounds).astype({"name": object}).rename_axis("place").reset_index()
    lines["y"] = lines["name"].map(outcome_of)
    named = lines["name"][(lines["y"] == 1) & (lines["name"].map(label_key) != "1")]  # a plain yes names no kind
    lines["name"] = given_names(named) if len(named) else None
    lines = lines.sort_values("y", key=lambda y: y >= 0, kind="stable")
    return lines.drop_duplicates("place", keep="last").set_index("place")

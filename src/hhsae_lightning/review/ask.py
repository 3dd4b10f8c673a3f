"""The questions for an analyst about the kinds of known cases."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.discovery.evidence import module_column
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.discovery.method import cohort_rows
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import unclashed
from hhsae_lightning.review.answers import by_motif, earlier_answers, with_stand_ins
from hhsae_lightning.review.questions import CaseGraph, choose_questions
from hhsae_lightning.risk.prototypes import Whitening

QUESTIONS, MOST_QUESTIONS = 20, 500


def check_count(count: int) -> None:
    if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_QUESTIONS:
        raise UserError(f"rows is {count}. Ask for 1 to {MOST_QUESTIONS} questions.")


def ask(
    model: Model, part: Part, count: int, rows_at: Callable[[np.ndarray], pd.DataFrame], seed: int = 0
) -> pd.DataFrame:
    """The cases whose answers settle most, by how many they stand for. `rows_at(places)` gives the input's rows."""
    network, kinds, membership = by_motif(model)
    check_count(count)
    rows = cohort_rows(part, kinds.cohort)
    earlier = earlier_answers(model.preprocessor, kinds, rows)
    whitening = Whitening.fit(model.preprocessor, network.autoencoder, rows)
    found = CaseGraph.of(network, membership.cut, rows, whitening, earlier != NONE, seed)
    answers = with_stand_ins(kinds, earlier[found.places], np.take(membership.numbers, found.motifs))
    chosen, stands_for = choose_questions(found, answers, count, seed)
    order = np.argsort(-stands_for, kind="stable")
    places = found.places[chosen[order]]
    added = {
        "module": module_column(model.assign(rows.cells[places])),
        "stands_for": (stands_for[order] * found.sampled_from / len(found.places)).round().astype(int),
        "answer": np.full(len(places), None, object),
    }
    lines = rows_at(part.places[places])
    return lines.assign(**{unclashed(name, lines.columns): values for name, values in added.items()})

"""Redraw a model's kinds by an analyst's answers and splits, and teach the network their motifs."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from hhsae_lightning.data.answers import name_key
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.discovery.confirm import stored_hashes
from hhsae_lightning.discovery.graph import GraphFinder
from hhsae_lightning.discovery.kinds import Kind, Kinds
from hhsae_lightning.discovery.membership import DROPPED, NONE, ByMotif
from hhsae_lightning.discovery.method import FEWEST_CASES
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.review.questions import CaseGraph, spread_answers
from hhsae_lightning.risk.prototypes import Whitening
from hhsae_lightning.risk.settings import RiskSettings


def by_motif(model: Model) -> tuple[TunedNetwork, Kinds, ByMotif]:
    """The parts of a model whose kinds can be taught anew."""
    model.needs_cases("A question or a split")
    if not model.kinds:
        raise UserError("This model has no kinds to ask about or to split. Name cases with discovery.examples instead.")
    if not (isinstance(model.kinds.membership, ByMotif) and isinstance(model.network, TunedNetwork)):
        raise UserError(
            "Questions and splits need a model whose kinds are motifs of a tuned network, and this one is older or "
            "has the paper's modules. Train again with discovery.method=cases discovery.keep=THIS_MODEL."
        )
    return model.network, model.kinds, model.kinds.membership


def by_case(kinds: Kinds) -> dict[int, int]:
    """The number of the kind that each earlier answer named, by the hash of its case."""
    return {answer[0]: answer[1] for answer in kinds.answers}


def earlier_answers(preprocessor: Preprocessor, kinds: Kinds, rows: Rows) -> np.ndarray:
    """The number (rows,) of the kind that an earlier review's answers gave each case, and NONE for most."""
    numbers, cases = np.full(len(rows), NONE), np.flatnonzero(rows.cases)
    hashes = pd.Series(stored_hashes(preprocessor.as_trained(rows.cells[cases])))
    numbers[cases] = hashes.map(by_case(kinds)).fillna(NONE).mask(hashes.duplicated(), NONE)
    return np.where(np.isin(numbers, kinds.numbers), numbers, NONE)


def with_stand_ins(kinds: Kinds, answers: np.ndarray, member: np.ndarray) -> np.ndarray:
    """On other rows than last time, cases of each named kind stand in for its answers. Both arrays are (cases,)."""
    answers = answers.copy()
    for number, count in pd.Series([number for _, number in kinds.answers], dtype=int).value_counts().items():
        if number not in answers and len(own := np.flatnonzero(member == number)):
            answers[own[np.linspace(0, len(own) - 1, count).astype(int)]] = number
    return answers


def split_kind(found: CaseGraph, own: np.ndarray, number: int, count: int, seed: int) -> list[np.ndarray]:
    """The cases (cases,) that `own` marks, as `count` sets of places, the largest first."""
    pieces = GraphFinder(count=count, seed=seed)(found.cases.select(own)) if own.sum() >= FEWEST_CASES else np.zeros(1)
    if pieces.max() + 1 < count:
        raise UserError(f"Cannot cut module {number} in {count}: the rows hold only {own.sum()} of its cases.")
    return sorted((np.flatnonzero(own)[pieces == piece] for piece in range(count)), key=len, reverse=True)


def redraw(model: Model, rows: Rows, split: dict[int, int], names: pd.Series, seed: int) -> Model:
    """The model with new motifs. `names` holds the new answers, under their cases' places among the `rows`.

    A kind that is new, split or answered for comes out with no rule and no figures, and still has to be described.
    """
    from hhsae_lightning.discovery.motifs import Tuner, teach_motifs  # Lightning is slow to import

    (network, kinds, membership), preprocessor = by_motif(model), model.preprocessor
    whitening, earlier = (
        Whitening.fit(preprocessor, network.autoencoder, rows),
        earlier_answers(preprocessor, kinds, rows),
    )
    answered = (earlier != NONE) | np.isin(np.arange(len(rows)), names.index)
    found = CaseGraph.of(network, membership.cut, rows, whitening, answered, seed)
    # Each case has a cluster, which starts as its motif, and each cluster has a kind's number.
    clusters, numbers = found.motifs.copy(), list(membership.numbers)
    before, by_number, unused = np.take(numbers, clusters), {kind.number: kind for kind in kinds}, kinds.unused

    def add_cluster(cases: np.ndarray, number: int, name: str) -> None:
        clusters[cases] = len(numbers)
        numbers.append(number)
        by_number[number] = Kind(
            number, name, is_named=bool(name), added_rules=by_number.get(number, Kind(number)).added_rules
        )

    for number, count in split.items():
        largest, *others = split_kind(found, before == number, number, count, seed)
        add_cluster(largest, number, "")
        for piece in others:
            add_cluster(piece, unused, "")
            unused += 1

    remembered = by_case(kinds)
    if len(names):
        member = np.take(numbers, clusters)
        old = with_stand_ins(kinds, earlier[found.places], member)
        said = pd.Series([None if n == NONE else kinds.numbered(n).name for n in old], found.places, dtype=object)
        said[names.index] = names
        answers, keys = pd.factorize(said.map(name_key, na_action="ignore"))
        spread = spread_answers(found, answers, member)
        # A name keeps the number that it has. Or else it takes that of the replaced kind which it overlaps most.
        named = {name_key(kind.name): number for number, kind in by_number.items() if kind.name}
        free = set(member[spread != NONE].tolist()) - set(member[spread == NONE].tolist()) - set(map(named.get, keys))
        for answer in np.argsort(-np.bincount(spread[spread != NONE]), kind="stable"):
            own, name = spread == answer, said.iloc[np.argmax(answers == answer)]
            most = int(pd.Series(member[own]).mode()[0])
            number = named.get(keys[answer], most if most in free - {NONE, DROPPED} else unused)
            unused += number == unused
            free.discard(number)
            add_cluster(own, number, name)
            new = np.intersect1d(found.places[answers == answer], names.index)
            remembered |= dict.fromkeys(stored_hashes(preprocessor.as_trained(rows.cells[new])).tolist(), number)

    used, of_rows = np.unique(clusters), np.full(len(rows), NONE)
    of_rows[found.places], numbers = np.searchsorted(used, clusters), [numbers[cluster] for cluster in used]
    for kind in kinds:
        if kind.number not in before and not kinds.is_only_a_rule(kind):
            message = (
                f"Kind {kind.number} ({kind.name}) has no case in these rows, so the new model has no motif for it."
            )
            warnings.warn(DataWarning(message), stacklevel=2)
    network = teach_motifs(network, membership.cut, rows, of_rows, whitening, RiskSettings(), seed, Tuner())
    listed = [
        replace(kind, motifs=[motif for motif, number in enumerate(numbers) if number == kind.number])
        for kind in by_number.values()
        if kind.number in numbers or kind.added_rules
    ]
    kinds = replace(
        kinds,
        listed=listed,
        membership=replace(membership, numbers=numbers),
        next_number=unused,
        answers=[[case, number] for case, number in remembered.items() if number in numbers],
    )
    return replace(model, network=network, kinds=kinds)

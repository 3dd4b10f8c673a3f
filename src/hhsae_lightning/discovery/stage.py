"""The discovery stage: find the kinds by a method, describe them, and measure them on rows that had no part in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.splits import FOLDS, TEST_CASES
from hhsae_lightning.data.table import Table
from hhsae_lightning.discovery.confirm import (
    Assignment,
    confirm,
    measured,
    overlaps,
    rule_figures,
    stability,
    take_sketch,
)
from hhsae_lightning.discovery.description import Describer
from hhsae_lightning.discovery.examples import example_names, take_names
from hhsae_lightning.discovery.kinds import Kind, Kinds
from hhsae_lightning.discovery.lineage import Earlier, inherit
from hhsae_lightning.discovery.membership import NONE, tally
from hhsae_lightning.discovery.method import FEWEST_CASES, Clustering
from hhsae_lightning.discovery.profiles import profiles
from hhsae_lightning.discovery.rule_search import RuleSearch
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.progress import progress

TESTS = ("lift", "lift_low", "lift_high", "p_adjusted")  # figures that mean nothing on the rows that made a kind
TELLING_CASES = 30  # with fewer in all, finding nothing says nothing


@dataclass(frozen=True)
class Discovery:
    kinds: Kinds
    rows: Rows  # that the kinds were found in
    member: np.ndarray  # (rows,)
    profiles: pd.DataFrame
    held_out: Assignment  # the rows that they were measured on
    confirmation: str  # which rows those are: test, validation or cross_fit; or too_few or none


def number_kinds(found: Clustering) -> Kinds:
    """A kind for each of the method's clusters that holds a few cases. The largest gets the number 0."""
    membership, rows = found.membership, found.rows
    clusters, count = membership.assign(found.network, rows.x), len(membership.numbers)
    order = np.argsort(-tally(clusters, count, rows.weights * rows.cases), kind="stable")
    order = order[tally(clusters, count, rows.cases)[order] >= FEWEST_CASES].tolist()
    numbers = dict.fromkeys(range(count), NONE) | {cluster: number for number, cluster in enumerate(order)}
    listed = [Kind(number, motifs=membership.motifs_of(cluster)) for number, cluster in enumerate(order)]
    return Kinds(listed, membership.renumbered(numbers))


def cross_fitted(found: Clustering, kinds: Kinds, member: np.ndarray) -> Assignment:
    """The searched rows, each with the kind that the rows of the other folds alone give it."""
    rows, preprocessor, unseen = found.rows, found.part.preprocessor, np.full(len(found.rows), NONE)
    for again in found.resamples[:FOLDS]:
        # A cluster stands for the kind that shares most of its cases, among those that it was found in.
        numbers, known = np.full(again.out_of_fold.max() + 2, NONE), again.seen & rows.cases
        for cluster, overlap in enumerate(overlaps(kinds.in_kind(member[known]), again.out_of_fold[known]).T):
            numbers[cluster] = kinds.numbers[overlap.argmax()] if overlap.any() else NONE
        unseen[~again.seen] = numbers[again.out_of_fold[~again.seen]]
    in_kind = kinds.in_kind(kinds.with_added_rules(unseen, preprocessor, rows.cells))
    return Assignment(in_kind, kinds.rules_hold(preprocessor, rows.cells), rows.cases, rows.weights, rows.groups)


def confirmation_of(found: Clustering, test: Assignment, table: Table) -> str:
    """Which rows confirm the kinds: "test", "validation", "cross_fit" for every row in turn, or "none"."""
    if table.labelling.is_partial:
        return "test" if len(test.cases) else "none"
    if not found.can_cross_fit:
        return "test" if len(test.cases) else "validation"
    # Among later rows or another domain's, a kind with no row is a finding. Among rows drawn by chance it is not.
    enough = test.cases.sum() >= TEST_CASES and (test.in_kind.any(0).all() or not table.is_split_by_chance)
    return "test" if enough else "cross_fit"


def with_mistake(kind: Kind, mistakes: np.ndarray) -> Kind:
    """`mistakes` are those of the kind's rows, and None where the model was right."""
    shares = pd.Series(mistakes).value_counts(normalize=True)
    return replace(kind, mistake=shares.index[0], mistake_share=float(shares.iloc[0])) if len(shares) else kind


def described(found: Clustering, settings: DiscoverySettings, earlier: Earlier | None, seed: int) -> Kinds:
    """The kinds with their numbers, rules and names."""
    kinds, rows, network, preprocessor = number_kinds(found), found.rows, found.network, found.part.preprocessor
    if earlier is not None:
        member = kinds.assign(network, preprocessor, rows.cells, rows.x)
        kinds = inherit(kinds, member[rows.cases], earlier.kinds, earlier.assign(found.part, rows)[rows.cases])
    member = kinds.assign(network, preprocessor, rows.cells, rows.x)
    empty = {kind.number: NONE for kind in kinds if kind.number not in member}
    listed = [kind for kind in kinds if kind.number not in empty]
    listed = take_names(
        listed, Kinds(listed).in_kind(member), *example_names(found.part, rows.cases, settings.examples)
    )
    search = RuleSearch.of(preprocessor, rows, member != NONE, seed, found.logits)
    describer = Describer(preprocessor, network, rows, search, found.part.table.history)
    listed = [describer.describe(kind, member == kind.number) for kind in progress("Rules", listed)]
    if (mistakes := found.part.table.labelling.mistakes) is not None:
        listed = [with_mistake(kind, mistakes[found.part.rows][member == kind.number]) for kind in listed]
    return replace(
        kinds,
        listed=describer.listed(listed, member),
        membership=kinds.membership.renumbered(empty),
        cohort=settings.cohort,
        sketch=take_sketch(preprocessor.as_trained(rows.cells[rows.cases])),
    )


def discover(
    found: Clustering,
    data: Dataset,
    settings: DiscoverySettings,
    seed: int,
    earlier: Earlier | None = None,
    refits: Sequence[Clustering] = (),
) -> Discovery:
    """`earlier` holds kinds to keep. `refits` are the same method on networks of other seeds, to measure stability."""
    kinds, rows, network = described(found, settings, earlier, seed), found.rows, found.network
    member, test = (
        kinds.assign(network, data.preprocessor, rows.cells, rows.x),
        Assignment.of(network, kinds, data.test),
    )
    confirmation, part, held_out = confirmation_of(found, test, data.table), data.test, test
    if confirmation == "validation":
        part, held_out = data.val, Assignment.of(network, kinds, data.val)
    elif confirmation == "none":
        part, held_out = data.train, Assignment.of(network, kinds, data.train)
    elif confirmation == "cross_fit":
        part = replace(part, rows=np.r_[part.rows, found.part.rows])
        held_out = Assignment.joined([test, cross_fitted(found, kinds, member)])

    if refits:
        stable = stability(kinds.in_kind(member), [other.membership.assign(other.network, rows.x) for other in refits])
    else:
        stable = stability(kinds.in_kind(member[rows.cases]), [again.clusters[rows.cases] for again in found.resamples])
    stable = np.where([kinds.is_only_a_rule(kind) for kind in kinds], np.nan, stable)
    # A rule cannot be cross-fitted, since each fold would find another. So with no test rows it gets all the rows.
    given = replace(data.train, rows=np.r_[data.train.rows, data.val.rows])
    of_rules = rule_figures(test if len(data.test) else Assignment.of(network, kinds, given))
    figures = confirm(held_out).assign(**of_rules, stability=stable, held_out=True, rule_held_out=len(data.test) > 0)
    if confirmation == "none":
        figures = figures.assign(held_out=False, confirmed=False, **dict.fromkeys(TESTS, np.nan))
    if data.table.labelling.is_partial:  # the rows that look like false alarms may be cases
        figures = figures.assign(precision=np.nan, rule_precision=np.nan)
    kinds = replace(kinds, listed=measured(kinds.listed, figures, held_out, part))
    if (
        confirmation != "none"
        and rows.cases.sum() < TELLING_CASES
        and not any(kind.figures.confirmed for kind in kinds)
    ):
        confirmation = "too_few"
    lines = profiles(data.preprocessor, network, rows, member, {kind.number: kind.motifs for kind in kinds})
    return Discovery(kinds, rows, member, lines, held_out, confirmation)

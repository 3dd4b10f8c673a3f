"""The discovery stage: find the kinds, then measure them on rows that had no part in it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.discovery import cards
from hhsae_lightning.discovery.confirmation import Trial, confirm, stability
from hhsae_lightning.discovery.finding import Brief, Finding, find_kinds
from hhsae_lightning.discovery.kinds import Kinds, batches, summarize
from hhsae_lightning.discovery.pool import FOLDS
from hhsae_lightning.discovery.profiles import motif_profiles
from hhsae_lightning.discovery.resampling import Resample, cross_fitted, resample, resampled_stability
from hhsae_lightning.fitted import Fitted

TEST_CASES = 40  # with fewer among the test rows, every row is held out in turn
TELLING_CASES = 30  # with fewer in all, finding nothing says nothing


@dataclass(frozen=True)
class Discovery:
    kinds: Kinds
    table: pd.DataFrame
    typical_values: pd.DataFrame
    profiles: pd.DataFrame
    motifs: pd.DataFrame
    affinity: pd.DataFrame
    confirmation: str  # on which rows: test, validation or cross_fit; or too_few
    cohort_rows: int  # that the kinds were found in
    cases: int  # held out
    unexplained: int  # of those, in no kind


def try_kinds(fitted: Fitted, kinds: Kinds, part: Part) -> Trial:
    member, by_rule = [], []
    for batch in batches(part):
        member.append(kinds.places(kinds.assign(fitted, batch.cells)))
        by_rule.append(kinds.rules_hold(fitted.preprocessor, batch.cells))
    cases = in_cohort(part, kinds.cohort, "discovery.cohort")
    return Trial(np.concatenate(member), np.concatenate(by_rule), cases, part.weights, part.groups)


def held_out(
    fitted: Fitted, data: Dataset, finding: Finding, resamples: list[Resample], brief: Brief
) -> tuple[str, Trial]:
    """The rows that confirm the kinds, and what to call them."""
    if brief.settings.by_cofiring and not len(data.test):  # the motifs have seen every training label
        return "validation", try_kinds(fitted, finding.kinds, data.val)
    test = try_kinds(fitted, finding.kinds, data.test)
    if brief.settings.by_cofiring or test.cases.sum() >= TEST_CASES:
        return "test", test
    return "cross_fit", Trial.joined([test, *(cross_fitted(fitted, finding, again) for again in resamples[:FOLDS])])


def discover(fitted: Fitted, data: Dataset, brief: Brief, refitted: dict[int, Fitted]) -> Discovery:
    """`refitted` holds networks trained with other seeds. If there are any, stability is measured on them."""
    finding = find_kinds(fitted, data, brief)
    kinds, pool = finding.kinds, finding.pool
    resamples = resample(finding, 1 if brief.settings.by_cofiring or not len(kinds) else 2, brief.seed)
    if refitted:
        fresh = replace(brief, honest=None)
        again = {seed: find_kinds(other, data, replace(fresh, seed=seed)).kinds for seed, other in refitted.items()}
        others = [again[seed].assign(other, pool.cells, pool.x) for seed, other in refitted.items()]
        stable = stability(finding.member, others, len(kinds))
    else:
        stable = resampled_stability(fitted, finding, resamples)

    confirmation, trial = held_out(fitted, data, finding, resamples, brief)
    figures = confirm(trial).assign(stability=stable, held_out=True)
    kinds = replace(kinds, listed=[k.measured(f) for k, f in zip(kinds, figures.to_dict("records"), strict=True)])
    if pool.cases.sum() < TELLING_CASES and not figures["confirmed"].any():
        confirmation = "too_few"
    return Discovery(
        kinds,
        summarize(fitted, kinds),
        cards.typical_values(fitted.preprocessor, pool, finding.member, kinds),
        motif_profiles(fitted, dict.fromkeys(motif for kind in kinds for motif in kind.motifs)),
        *cards.affinity_graph(fitted.encode(pool.x[pool.cases]).motifs, kinds),
        confirmation,
        int(pool.cases.sum()),
        int(trial.cases.sum()),
        trial.unexplained,
    )

"""Find the kinds by either method, describe them, and find them again in resamples of the rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.discovery.cofiring import Coded, find_directions
from hhsae_lightning.discovery.description import Describer, named_apart
from hhsae_lightning.discovery.examples import example_names, take_names
from hhsae_lightning.discovery.gating import Gating, fit_gate
from hhsae_lightning.discovery.grouping import FEWEST_CASES
from hhsae_lightning.discovery.kinds import Kind, Kinds
from hhsae_lightning.discovery.lineage import Earlier, inherit
from hhsae_lightning.discovery.membership import NONE, ByDirection, Membership, tally
from hhsae_lightning.discovery.pool import Pool, Whitening
from hhsae_lightning.discovery.rules import RuleSearch
from hhsae_lightning.discovery.seeking import Hints, Seeker
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.discovery.sketch import take_sketch
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.risk.score import RiskScore
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.student import fit_score
from hhsae_lightning.risk.teacher import honest_logits

Find = Callable[[np.ndarray], Membership | None]  # which pool rows may be seen (rows,) -> what is found in them


@dataclass(frozen=True)
class Brief:
    """What discovery is given, besides a network and rows."""

    settings: DiscoverySettings
    seed: int
    risk: RiskScore | None = None  # the gate, if the cohort is the positives
    risk_settings: RiskSettings = field(default_factory=RiskSettings)  # to fit a gate otherwise
    earlier: Earlier | None = None
    honest: np.ndarray | None = None  # what `honest_ahead` gives for this seed, if that is ready


@dataclass(frozen=True)
class Finding:
    kinds: Kinds
    part: Part  # the rows that they were found in
    pool: Pool  # the same, as arrays
    member: np.ndarray  # (rows,): the place of each row's kind
    find: Find
    search: RuleSearch | None = None
    gating: Gating | None = None  # of the default method, if it found any signal


def sought_in(data: Dataset, settings: DiscoverySettings, seed: int) -> Part:
    # With no test rows, the paper's modules are confirmed on the validation rows, so may not see them.
    rows = data.train.rows if settings.by_cofiring and not len(data.test) else np.r_[data.train.rows, data.val.rows]
    whole = Part(data.table, np.sort(rows), data.preprocessor)
    return whole.sample(settings.max_rows, seed) if settings.by_cofiring else whole.keep_cases(settings.max_rows, seed)


def is_too_small(pool: Pool) -> bool:
    return bool(min(pool.cases.sum(), (~pool.cases).sum()) < 2 * FEWEST_CASES)


def honest_ahead(data: Dataset, settings: DiscoverySettings, seed: int) -> np.ndarray | None:
    """The pool's out-of-fold logits (rows,), which are most of the work and need no network. None if none are used."""
    if settings.by_cofiring:
        return None
    pool = Pool.of(sought_in(data, settings, seed), settings.cohort)
    return None if is_too_small(pool) else honest_logits(pool.labelled, pool.groups, seed)


def gate_score(fitted: Fitted, pool: Pool, is_val: np.ndarray, brief: Brief) -> tuple[RiskScore, bool]:
    """The score to gate by, and whether it is the model's own risk score."""
    if brief.risk is not None and brief.settings.cohort is None:
        return brief.risk, True
    if min(pool.cases[~is_val].sum(), (~pool.cases[~is_val]).sum()) < FEWEST_CASES:
        is_val = np.zeros(len(pool), bool)
    train, val = pool.select(~is_val).labelled, pool.select(is_val).labelled
    return fit_score(fitted, train, val, brief.risk_settings, brief.seed), False


def by_cases(fitted: Fitted, pool: Pool, is_val: np.ndarray, hints: Hints, brief: Brief) -> tuple[Find, Gating | None]:
    settings, seed = brief.settings, brief.seed
    if is_too_small(pool):
        return lambda seen: None, None
    whitening = Whitening.fit(fitted, pool)
    honest = honest_logits(pool.labelled, pool.groups, seed) if brief.honest is None else brief.honest
    gating = fit_gate(lambda: gate_score(fitted, pool, is_val, brief), honest, pool, whitening, settings.lift, seed)
    if gating is None:
        return lambda seen: None, None
    return Seeker.of(fitted, pool, whitening, gating, hints, settings.min_share, seed).find, gating


def by_cofiring(fitted: Fitted, pool: Pool, is_val: np.ndarray, brief: Brief) -> Find:
    """The paper's modules. Validation rows may only refute them."""
    rows = Coded(pool.x, fitted.encode(pool.x).motifs, pool.cases)
    val = rows.select(is_val)
    return lambda seen: find_directions(fitted, rows.select(seen & ~is_val), val, brief.settings, brief.seed)


def bare_kinds(membership: Membership, groups: np.ndarray, pool: Pool) -> Kinds:
    """A kind for each group that holds a few cases, the largest first. `groups` is (rows,)."""
    count = groups.max() + 1
    order = np.argsort(-tally(groups, count, pool.weights * pool.cases), kind="stable")
    order = order[tally(groups, count, pool.cases)[order] >= FEWEST_CASES - 1].tolist()
    motifs = [d.motifs for d in membership.directions] if isinstance(membership, ByDirection) else [[]] * count
    return Kinds([Kind(number, [group], motifs=motifs[group]) for number, group in enumerate(order)], membership)


def find_kinds(fitted: Fitted, data: Dataset, brief: Brief) -> Finding:
    """In the training and validation rows. Test rows are not looked at."""
    settings, preprocessor = brief.settings, fitted.preprocessor
    part = sought_in(data, settings, brief.seed)
    pool, is_val = Pool.of(part, settings.cohort), np.isin(part.rows, data.val.rows)

    examples, names = example_names(part, pool.cases, settings.examples)
    earlier = np.full(len(pool), NONE) if brief.earlier is None else brief.earlier.assign(part, pool)
    if settings.by_cofiring:
        find, gating = by_cofiring(fitted, pool, is_val, brief), None
    else:
        find, gating = by_cases(fitted, pool, is_val, Hints(examples, earlier), brief)

    membership = find(np.ones(len(pool), bool)) or ByDirection([])
    groups = membership.groups(fitted, pool.x)
    kinds = bare_kinds(membership, groups, pool)
    if brief.earlier is not None:
        member = kinds.of_groups(groups, preprocessor, pool.cells)
        kinds = inherit(kinds, member[pool.cases], brief.earlier.kinds, earlier[pool.cases])
    numbers = kinds.of_groups(groups, preprocessor, pool.cells)
    kinds = replace(kinds, listed=[kind for kind in kinds if (numbers == kind.number).any()], cohort=settings.cohort)
    kinds = replace(kinds, sketch=take_sketch(pool.cells[pool.cases]))
    if not len(kinds):
        return Finding(kinds, part, pool, numbers, find)

    search = RuleSearch.of(preprocessor, pool, numbers != NONE, brief.seed, None if gating is None else gating.honest)
    describer = Describer(fitted, pool, search)
    named = take_names(kinds.listed, kinds.places(numbers), examples, names)
    told = [describer.told(kind, numbers == kind.number) for kind in named]
    kinds = replace(kinds, listed=named_apart(sorted(told, key=lambda kind: -kind.share)))
    return Finding(kinds, part, pool, kinds.places(numbers), find, search, gating)

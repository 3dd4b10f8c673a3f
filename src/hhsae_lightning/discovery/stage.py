"""The discovery stage: find the kinds, then measure them on rows that had no part in it."""

from dataclasses import dataclass

import pandas as pd

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.discovery import cards, confirmation
from hhsae_lightning.discovery.cofiring import Coded, find_modules
from hhsae_lightning.discovery.cohorts import in_cohort
from hhsae_lightning.discovery.kinds import Kinds, summarize
from hhsae_lightning.discovery.profiles import motif_profiles
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.fitted import Fitted


@dataclass(frozen=True)
class Discovery:
    kinds: Kinds
    table: pd.DataFrame
    typical_values: pd.DataFrame
    profiles: pd.DataFrame
    motifs: pd.DataFrame
    affinity: pd.DataFrame
    cohort_rows: int


def coded(fitted: Fitted, part: Part, settings: DiscoverySettings) -> Coded:
    return Coded(part.x, fitted.encode(part.x).motifs, in_cohort(part, settings.cohort, "discovery.cohort"))


def find_kinds(fitted: Fitted, data: Dataset, settings: DiscoverySettings, seed: int) -> Kinds:
    train, val = (coded(fitted, part.sample(settings.max_rows, seed), settings) for part in (data.train, data.val))
    return find_modules(fitted, train, val, settings, seed)


def discover(
    fitted: Fitted, data: Dataset, refitted: dict[int, Fitted], settings: DiscoverySettings, seed: int
) -> Discovery:
    """`refitted` holds the networks of other seeds."""
    kinds, train, test = find_kinds(fitted, data, settings, seed), data.train.sample(settings.max_rows, seed), data.test
    rows, member = coded(fitted, train, settings), kinds.assign_part(fitted, train)
    refits = [find_kinds(other, data, settings, n).assign_part(other, train) for n, other in refitted.items()]
    tested = confirmation.confirm(kinds.assign_part(fitted, test), test.y, test.groups, len(kinds))
    table = summarize(fitted, kinds).join(tested).assign(stability=confirmation.stability(member, refits, len(kinds)))
    return Discovery(
        kinds,
        table,
        cards.typical_values(train, member, kinds),
        motif_profiles(fitted, [motif for kind in kinds for motif in kind.motifs]),
        *cards.affinity_graph(rows, kinds),
        int(rows.cohort.sum()),
    )

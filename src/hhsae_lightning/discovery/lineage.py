"""Keep an earlier model's kinds through retraining: which are kept, which are new, and which are gone."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.discovery.confirmation import overlaps
from hhsae_lightning.discovery.gating import raised
from hhsae_lightning.discovery.kinds import Kind, Kinds
from hhsae_lightning.discovery.membership import NONE, tally
from hhsae_lightning.discovery.pool import Pool
from hhsae_lightning.fitted import Fitted

ALIVE_LIFT, ALIVE_CASES = 1.3, 3  # with less among the new rows, an earlier kind is gone
KNOWN_SHARE = 1 / 3  # a group is new if the earlier kinds hold less than this share of its cases
SAME_OVERLAP = 0.2


@dataclass(frozen=True)
class Earlier:
    fitted: Fitted
    kinds: Kinds

    def assign(self, part: Part, pool: Pool) -> np.ndarray:
        """The place of each row's earlier kind, if that still holds -> (rows,). A dropped one is `len(kinds)`."""
        preprocessor, kinds = self.fitted.preprocessor, self.kinds
        cells = preprocessor.read(part.table.features.iloc[part.rows], quiet=True)
        x = preprocessor.expand(cells)
        member = kinds.places(kinds.assign(self.fitted, cells, x))
        member[(member == NONE) & np.isin(kinds.membership.groups(self.fitted, x), kinds.dropped_groups)] = len(kinds)
        count = len(kinds) + 1
        held, rows = tally(member, count, pool.weights * pool.cases), tally(member, count, pool.weights)
        alive = (tally(member, count, pool.cases) >= ALIVE_CASES) & (held >= raised(pool.base_rate, ALIVE_LIFT) * rows)
        return np.where(alive[member], member, NONE)


def follow_earlier(groups: np.ndarray, earlier: np.ndarray, clear: np.ndarray) -> np.ndarray:
    """Cases take their `earlier` kind, and only a group that those kinds miss stays a group. All are (cases,).

    `clear` marks the cases that pass the new gate. One near the cut passes or fails by chance, so says little.
    """
    count = groups.max() + 1
    known = tally(groups, count, clear & (earlier != NONE))
    is_new = np.r_[known < KNOWN_SHARE * tally(groups, count, clear), False]
    return np.where(is_new[groups], groups + earlier.max() + 1, earlier)


def inherit(found: Kinds, member: np.ndarray, before: Kinds, earlier: np.ndarray) -> Kinds:
    """Give the `found` kinds the numbers and names of those `before`, and a status.

    `member` and `earlier` are (cases,): the place of each case's kind now, and from `Earlier.assign`.
    """
    by_rule = [place for place, kind in enumerate(before) if not kind.groups and (earlier == place).any()]
    free = ~np.isin(earlier, by_rule)
    overlap = overlaps(member[free], earlier[free], len(found))
    pairs = zip(*optimize.linear_sum_assignment(overlap, maximize=True), strict=True)
    matches = {ours: theirs for ours, theirs in pairs if overlap[ours, theirs] >= SAME_OVERLAP}

    listed, dropped, next_number = (
        [replace(before.listed[place], status="kept") for place in by_rule],
        [],
        before.unused,
    )
    for place, kind in enumerate(found):
        if matches.get(place) == len(before):
            dropped += kind.groups
        elif place in matches:
            old = before.listed[matches[place]]
            listed.append(replace(kind, number=old.number, name=old.name, status="kept"))
        else:
            listed.append(replace(kind, number=next_number, status="new"))
            next_number += 1
    kept = {kind.number for kind in listed}
    gone = [Kind(old.number, [], old.name, old.rule, status="gone") for old in before if old.number not in kept]
    return replace(found, listed=listed, gone=gone, dropped_groups=dropped, next_number=next_number, edits=before.edits)

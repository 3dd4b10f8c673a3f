"""What to know about the kinds of a log: how few entities each rests on, and whether its rule is tied to a date."""

from dataclasses import replace

import numpy as np

from hhsae_lightning.conditions.rules import parse_rule
from hhsae_lightning.conditions.tree import COMPARE, Call, places_in, walk
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.discovery.kinds import Kind, Kinds
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.pipeline.model import Model


def with_episodes(kinds: Kinds, fitted: Fitted, data: Dataset) -> Kinds:
    """The kinds with the numbers of episodes and entities that their cases make, in all of a log's rows."""
    table = data.table
    if not table.entities and (table.group is not None or table.units.max() + 1 == len(table.y)):
        return kinds
    cases = Part(table, np.flatnonzero(table.y), fitted.preprocessor)
    member, episodes = kinds.assign_part(fitted, cases), cases.groups

    def counted(kind: Kind) -> Kind:
        own = member == kind.number
        counts = {name: len(set(values[cases.rows[own]]) - {-1}) for name, values in table.entities.items()}
        entity = min(counts, key=counts.__getitem__, default=None)
        return kind.measured({"episodes": len(set(episodes[own])), "entities": counts.get(entity), "entity": entity})

    return replace(kinds, listed=[counted(kind) for kind in kinds])


def date_warnings(model: Model) -> list[str]:
    """One for each column of dates that the rules compare with a day of the calendar."""
    preprocessor, dated = model.fitted.preprocessor, {}
    for kind in (kind for kind in model.kinds or () if kind.rule):
        nodes = walk(parse_rule(str(kind.rule), preprocessor)[0])
        compared = [places_in(node) for node in nodes if isinstance(node, Call) and node.operation in COMPARE]
        for column in {preprocessor.columns[places[0]] for places in compared if len(places) == 1}:
            if column.kind == "date":
                dated.setdefault(column.name, []).append(str(kind.number))
    return [
        f"The rule of module {' and '.join(numbers)} holds a calendar date in {name!r}, so it describes the past and "
        f"not rows to come. If that is when each row happened, set data.time={name}; or else name it in data.drop."
        for name, numbers in dated.items()
    ]

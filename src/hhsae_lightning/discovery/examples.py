"""Named examples: a few cases carry the analyst's own name for their kind."""

from dataclasses import replace

import numpy as np

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.discovery.kinds import NONE, Kind
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.reading.cells import as_levels, fold

MOST_NAMES = 50


def example_names(part: Part, cases: np.ndarray, column: str | None) -> tuple[np.ndarray, list[str]]:
    """The number (rows,) of the name that each case carries, NONE for most; and the names."""
    if column is None:
        return np.full(len(part), NONE), []
    given = part.table.hidden_column(column, "discovery.examples").iloc[part.rows].astype("string").str.strip()
    given = given.mask((as_levels(given)[0] < 0) | ~cases)
    numbers, _ = given.map(fold, na_action="ignore").factorize()
    return numbers, [str(given.iloc[np.argmax(numbers == number)]) for number in range(numbers.max() + 1)]


def take_names(kinds: list[Kind], member: np.ndarray, examples: np.ndarray, names: list[str]) -> list[Kind]:
    """Each name goes to the kind that holds most of its examples. `member` and `examples` are (rows,)."""
    both = (member != NONE) & (examples != NONE)
    counts, kinds = np.zeros((len(kinds), len(names)), int), list(kinds)
    np.add.at(counts, (member[both], examples[both]), 1)
    while counts.any():
        place, name = np.unravel_index(counts.argmax(), counts.shape)
        kinds[place] = replace(kinds[place], name=names[name])
        counts[place], counts[:, name] = 0, 0
    return kinds


def check_examples(data: Dataset, settings: DiscoverySettings) -> None:
    part = Part(data.table, np.r_[data.train.rows, data.val.rows], data.preprocessor)
    _, names = example_names(part, in_cohort(part, settings.cohort, "discovery.cohort"), settings.examples)
    if not names:
        raise UserError(
            f"discovery.examples={settings.examples} names no case outside the test rows. "
            "Write a kind's name beside a few of its cases, and leave the other rows empty."
        )
    if len(names) > MOST_NAMES:
        raise UserError(
            f"discovery.examples={settings.examples} holds {len(names):,} different names, such as "
            f"{listing(names, 3)}, and the limit is {MOST_NAMES}. Give the cases of one kind the same name."
        )

"""Named examples: a few cases carry the analyst's own name for their kind."""

import numpy as np
import pandas as pd
from scipy import sparse

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.answers import MOST_NAMES, name_key
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.discovery.kinds import Kind
from hhsae_lightning.discovery.membership import NONE, tally
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.reading.cells import as_levels

SPREADING_ROUNDS = 8
STRAY_AMONG = 4  # a lone example is a stray in a cluster that, if named, would be expected to hold this many


def example_names(part: Part, cases: np.ndarray, column: str | None) -> tuple[np.ndarray, list[str]]:
    """The number (rows,) of the name that each case carries, NONE for most; and the names.

    They come from the answers or the label's classes, and else from the `column`.
    """
    names = part.table.labelling.names
    given = pd.Series(None if names is None else names[part.rows], range(len(part)), "string")
    if column is not None:
        typed = part.table.hidden_column(column, "discovery.examples").iloc[part.rows].astype("string").str.strip()
        given = given.fillna(typed.mask(as_levels(typed)[0] < 0).set_axis(given.index))
    given = given.mask(~cases)
    numbers, _ = given.map(name_key, na_action="ignore").factorize()
    return numbers, [str(given.iloc[np.argmax(numbers == number)]) for number in range(numbers.max() + 1)]


def follow_examples(graph: sparse.csr_matrix, clusters: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Cluster again by an analyst's `examples` (cases,), which number the name of a few cases and are NONE elsewhere.

    Names spread along the `graph`, through the clusters that hold an example. They become the first clusters.
    A cluster with no example stays as it is, and so does one with a single stray.
    """
    named, count = examples != NONE, examples.max() + 1
    held, sizes = (tally(rows, clusters.max() + 1) for rows in (clusters[named], clusters))
    rate = held[held > 1].sum() / max(sizes[held > 1].sum(), 1)  # of examples, in the clusters that are surely named
    claimed = np.r_[(held > 1) | ((held == 1) & (rate * sizes < STRAY_AMONG)), False]
    inside = claimed[clusters] | named
    graph = graph[inside][:, inside]
    steps = sparse.diags(1 / np.asarray(graph.sum(1)).ravel().clip(1e-12)) @ graph
    seeds = (examples[inside, None] == np.arange(count)).astype(float)
    votes = seeds
    for _ in range(SPREADING_ROUNDS):
        votes = np.where(named[inside, None], seeds, steps @ votes)
    # Balanced, or a name with more examples would win every doubtful case.
    votes = np.where(named[inside, None], seeds, votes / seeds.sum(0).clip(1))
    again = np.where(clusters == NONE, NONE, clusters + count)
    again[inside] = np.where(votes.any(1), votes.argmax(1), NONE)
    return again


def take_names(kinds: list[Kind], in_kind: np.ndarray, examples: np.ndarray, names: list[str]) -> list[Kind]:
    """Each name goes to the kind that holds most of its examples. `in_kind` is (rows, n_kinds)."""
    counts, kinds = in_kind.T.astype(int) @ (examples[:, None] == np.arange(len(names))), list(kinds)
    while counts.any():
        place, name = np.unravel_index(counts.argmax(), counts.shape)
        kinds[place] = kinds[place].named(names[name])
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

"""SIMULATED tables in which each kind of case is shifted in two columns of its own."""

import numpy as np
import pandas as pd


def shifted(cases: list[int], seed: int, rows: int = 2000, shift: float = 3.5) -> tuple[pd.DataFrame, pd.Series]:
    """`cases` counts each kind's rows; kind k is high in x(2k) and x(2k+1). Returns the rows, and the kind or -1."""
    random = np.random.default_rng([seed, 3])
    kind = random.permutation(np.repeat([*range(len(cases)), -1], [*cases, rows - sum(cases)]))
    numbers = random.normal(size=(rows, 12)) + shift * (kind[:, None] == np.arange(12) // 2)
    frame = pd.DataFrame(numbers.round(3)).add_prefix("x").assign(site=random.choice(["north", "south", "east"], rows))
    return frame, pd.Series(kind)

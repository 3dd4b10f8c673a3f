"""Numbers and names as a reader should see them. Rounding never makes a figure say more than it does."""

from typing import Any

import numpy as np
import pandas as pd

FEATURES = {
    "context": "the few broad trends that all rows share",
    "atoms": "small patterns in what the context leaves over; a row has only a few",
    "motifs": "sets of atoms that appear together",
    "denoised_atoms": "the atoms that a row's motifs imply",
    "guided_atoms": "the context, and only the atoms that belong to a kind",
    "all": "context, atoms and motifs together",
    "raw": "the columns themselves, as a baseline with no network",
    "pca": "the columns' main principal components, as another baseline",
}


def number(value: Any, form: str = ".3f") -> str:
    return "" if pd.isna(value) else format(value, form)


def count(value: Any, noun: str, plural: str | None = None) -> str:
    """Such as "1 case" and "1,204 cases"."""
    return f"{value:,.0f} {noun if value == 1 else plural or noun + 's'}"


def percent(share: Any, digits: int = 0) -> str:
    """Only none is 0%, and only all is 100%."""
    step = 10.0 ** -(digits + 2)
    if pd.notna(share) and 0 < share < step:
        return f"<{step:.{digits}%}"
    if pd.notna(share) and 1 - step < share < 1:
        return f">{1 - step:.{digits}%}"
    return number(share, f".{digits}%")


def rate(share: float) -> str:
    """A percentage that may be tiny, such as 5.1% or 0.048%."""
    if share >= 0.01:
        return percent(share, 1)
    return np.format_float_positional(100 * share, 2, fractional=False, trim="-") + "%"


def beside(value: Any, threshold: float, digits: int) -> str:
    """With as many more digits as it takes to show on which side of `threshold` the value lies."""
    while pd.notna(value) and value != threshold and digits < 12 and round(value, digits) == threshold:
        digits += 1
    return number(value, f".{digits}f")


def p_value(p: Any, threshold: float) -> str:
    return "" if pd.isna(p) else "< 0.001" if p < 0.001 else beside(p, threshold, 3 if p < 0.1 else 2)


def span(value: Any, low: Any, high: Any, form: str = "+.3f") -> str:
    """Such as "+0.017 [-0.002, +0.035]"."""
    return number(value, form) + ("" if pd.isna(low) else f" [{low:{form}}, {high:{form}}]")


def shortened(text: Any, most: int) -> str:
    words = str(text)
    return words if len(words) <= most else words[: most - 1] + "…"


def listed(names: list[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))

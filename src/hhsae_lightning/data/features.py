"""A feature is one centred input of the network."""

from typing import NamedTuple

FLAG = 2**0.5  # the height of an indicator, so that an even two-level category has variance 1
REACH = 10.0  # training rows stay within this many units of zero, and new rows are clipped just past it


class Feature(NamedTuple):
    name: str
    high: str  # how to say that it is above its usual value
    low: str
    is_share: bool  # an indicator, whose mean is a share of rows


def gap_feature(title: str) -> Feature:
    return Feature(f"{title} missing", f"{title} missing", f"{title} recorded", True)

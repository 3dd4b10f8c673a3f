"""What is learned about one column, and how it turns into model features and back.

A *cell* is a column's value as a float: a number less the column's `origin`, days since 1970, a duration or a time
of day in days, or a level's place in `levels`. NaN is a gap. A *feature* is one centred input of the network.
"""

from hhsae_lightning.data.category_column import CategoryColumn
from hhsae_lightning.data.features import FLAG, REACH, Feature
from hhsae_lightning.data.number_column import SCORES, NumberColumn

__all__ = ["FLAG", "REACH", "SCORES", "CategoryColumn", "Column", "Feature", "NumberColumn"]

Column = NumberColumn | CategoryColumn

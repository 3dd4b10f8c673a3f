"""`data=table`"""

from hhsae_lightning.data.module import DataModule
from hhsae_lightning.data.table_source import TableSource


class TableDataModule(TableSource, DataModule):
    """Your own table, from `path=` or `frame=`, with its `label=`. The keywords are those of `data=table`."""

"""A user's own DataModule imports `Label` from here, to build its `Table`."""

from hhsae_lightning.reading.labels import Label

__all__ = ["Label"]

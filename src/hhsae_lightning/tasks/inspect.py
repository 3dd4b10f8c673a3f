"""`task=inspect`: how the data is read, with no training."""

from hhsae_lightning.data.table_source import TableSource
from hhsae_lightning.data.words import describe_columns
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.job import Job


def main(job: Job) -> None:
    config = job.config
    if config.data.kind == "table" and not config.own_data:
        data = TableSource(config.data, config.seed).prepare(*config.preparation)
    else:
        from hhsae_lightning.tasks.parts import load_data  # Lightning is slow to import

        data = load_data(config)[1]
    terminal.show("Columns, as found on training rows", describe_columns(data.preprocessor))
    print()
    terminal.show_data(data, data.warnings, most=None)

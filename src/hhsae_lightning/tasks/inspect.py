"""`task=inspect`: how the table will be read, with no training."""

from hhsae_lightning.data.inspection import describe_columns
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.parts import build_data_module, load_data


def main(job: Job) -> None:
    data = load_data(job.config, build_data_module(job.config))
    terminal.show("Columns, as found on training rows", describe_columns(data.preprocessor))
    print()
    terminal.show_data(data, data.warnings, most=None)

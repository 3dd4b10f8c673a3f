"""`task=export`: the model or its rules as SQL, or the model as ONNX."""

from hhsae_lightning.export.files import export_model
from hhsae_lightning.tasks.job import Job


def main(job: Job) -> None:
    config = job.config
    notes = export_model(job.model(), str(config.output), config.dialect, config.table, config.form)
    print(f"Exported: {config.output}", *notes, sep="\n")

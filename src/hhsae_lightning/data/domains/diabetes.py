"""`data=diabetes`: UCI's Diabetes 130-US Hospitals, with the kind of diabetes hidden from the model."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from hhsae_lightning.data.domains import table
from hhsae_lightning.data.module import existing_folder
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.data.table import Table
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.files import find_column

DIAGNOSES = ["diag_1", "diag_2", "diag_3"]
CODED = ["admission_type_id", "discharge_disposition_id", "admission_source_id"]
WANTED = "the folder that holds diabetic_data.csv, from the UCI repository's Diabetes 130-US Hospitals data set"


@dataclass(frozen=True)
class DiabetesSettings(TableSettings):
    name: str | None = "diabetes130"
    root: str | None = None  # the folder; or give the file as `path`
    label: str | None = "readmitted"
    positive: Any = "<30"
    id: str | None = "encounter_id"
    group: str | None = "patient_nbr"
    categorical: list[str] = field(default_factory=lambda: [*CODED, *DIAGNOSES])


class DiabetesDataModule(table.TableDataModule):
    """The admissions of the Diabetes 130 hospitals table. The keywords are those of `data=diabetes`."""

    Settings = DiabetesSettings
    settings: DiabetesSettings
    derived = ("dx_250", "dx_250_digit")

    def read(self) -> Table:
        if self.settings.path is None:
            root = self.settings.root
            found = root and sorted(existing_folder(root, WANTED).glob("diabetic_data.csv*"))
            if not found:
                raise UserError(f"Set data.root to {WANTED}.")
            self.settings = replace(self.settings, path=str(Path(found[0])))
        return super().read()

    def edit(self, raw: pd.DataFrame) -> pd.DataFrame:
        """Cut the codes to three characters, and keep the fourth digit of the first 250 code aside."""
        names = [find_column(raw.columns, name, "data=diabetes") for name in DIAGNOSES]
        codes = raw[names].astype("string")
        digits = [codes[name].str.extract(r"^250\.?(\d?)", expand=False).replace("", "0") for name in names]
        digit = digits[0].fillna(digits[1]).fillna(digits[2])
        cut = {name: codes[name].str.replace(r"\..*", "", regex=True).str[:3] for name in names}
        return raw.assign(**cut, dx_250=digit.notna().astype(int), dx_250_digit=digit)

"""The public tables that benchmarks and tests use. HHSAE_DATA names their folder; see docs/results.md."""

import os
from pathlib import Path

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.settings import TableSettings

DATA = Path(os.environ.get("HHSAE_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
SEPSIS = {"path": str(DATA / "physionet2019/stays_first24h.csv.gz"), "label": "sepsis", "id": "patient"}
TABLES: dict[str, dict] = {
    "sepsis": SEPSIS | {"drop": ["hospital"]},
    "sepsis_a_to_b": SEPSIS | {"domain": "hospital", "source": "A", "target": "B"},
    "car_claims": {"path": str(DATA / "car_claims/fraud_oracle.csv.gz"), "label": "FraudFound_P", "id": "PolicyNumber"},
    "diabetes130": {
        "path": str(DATA / "diabetes130/diabetic_data.csv.gz"),
        "label": "readmitted",
        "positive": "<30",
        "id": "encounter_id",
        "group": "patient_nbr",
        "categorical": [
            "admission_type_id",
            "discharge_disposition_id",
            "admission_source_id",
            "diag_1",
            "diag_2",
            "diag_3",
        ],
    },
}
# Tables whose kinds are known. `kind` is the hidden truth.
KNOWN: dict[str, dict] = {
    name: {"path": str(DATA / f"known_kinds/{name}.csv.gz"), "label": "label", "drop": ["kind"]}
    for name in ("thyroid", "machines", "page_blocks", "frogs")
}

OTHERS = {"credit": {"path": str(DATA / "credit/taiwan.csv.gz"), "label": "default.payment.next.month", "id": "ID"}}


def load(name: str, seed: int, **changes: object) -> Dataset:
    return TableDataModule(TableSettings(name=name, **(TABLES | KNOWN | OTHERS)[name] | changes), seed).prepare()


def overrides(name: str) -> list[str]:
    """The same table, as arguments for the command line."""
    return [
        "data=table",
        f"data.name={name}",
        *(f"data.{key}={value!r}" for key, value in (TABLES | KNOWN | OTHERS)[name].items()),
    ]

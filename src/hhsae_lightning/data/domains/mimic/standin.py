"""SIMULATED files in the layout of MIMIC-IV, with the columns that the loader reads."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.writing import write_batches, write_table

# item: label, unit, typical value
ITEMS = {
    50912: ("Creatinine", "mg/dL", 1.0),
    50971: ("Potassium", "mEq/L", 4.1),
    50931: ("Glucose", "mg/dL", 120.0),
    50882: ("Bicarbonate", "mEq/L", 25.0),
    50885: ("Bilirubin, Total", "mg/dL", 0.7),
    220045: ("Heart Rate", "bpm", 84.0),
    220050: ("Arterial Blood Pressure systolic", "mmHg", 120.0),
    220621: ("Glucose (serum)", "mg/dL", 130.0),
}
COMMON = {
    9: [
        "4019",
        "2724",
        "42731",
        "4280",
        "41401",
        "53081",
        "5849",
        "2761",
        "2859",
        "V5861",
        "311",
        "5990",
        "2449",
        "3051",
        "5859",
    ],
    10: ["I10", "E785", "E119", "Z87891", "K219", "I4891", "F329", "N179", "I2510", "E871"],
}
DIABETES = ["25000", "25010", "25040", "25060"]
CHUNK = 1_000_000


def write_standin(
    folder: Path, rows: int, cases: list[tuple[int, str]], labs: list[int], vitals: list[int], events: int = 0
) -> None:
    """`rows` admissions, and about `events` measurements (by default 40 an admission)."""
    random = np.random.default_rng(0)
    subject = 10_000_000 + random.integers(int(0.8 * rows), size=rows)
    hadm = 20_000_000 + np.arange(rows)
    admitted = np.datetime64("2150-01-01T00:00:00") + random.integers(3000, size=rows) * np.timedelta64(1, "D")
    ids = {"subject_id": subject, "hadm_id": hadm}
    stays = pd.DataFrame({**ids, "admittime": admitted, "dischtime": admitted + np.timedelta64(5, "D")})
    write_table(folder / "hosp/admissions.csv.gz", stays)
    people = pd.DataFrame({"subject_id": np.unique(subject), "anchor_year": 2150})
    write_table(folder / "hosp/patients.csv.gz", people.assign(anchor_age=random.integers(18, 85, len(people))))

    frailty, is_case = random.normal(size=rows), random.random(rows) < 0.03
    version = np.where(random.random(rows) < 0.65, 9, 10)
    complication = np.where((version == 9) & (random.random(rows) < 0.3), random.integers(4, size=rows), -1)
    case_code = random.integers(len(cases), size=rows)
    marks = [(is_case & (case_code == i), *code) for i, code in enumerate(cases)]
    marks += [(complication == i, 9, code) for i, code in enumerate(DIABETES)]
    for coding, codes in COMMON.items():
        for rank, code in enumerate(codes):
            chance = 0.9 / (1 + 0.4 * rank) / (1 + np.exp(-frailty))
            marks.append(((version == coding) & (random.random(rows) < chance), coding, code))
    diagnoses = [
        pd.DataFrame(ids)[has].assign(seq_num=order + 1, icd_code=code, icd_version=coding)
        for order, (has, coding, code) in enumerate(marks)
    ]
    write_table(folder / "hosp/diagnoses_icd.csv.gz", pd.concat(diagnoses))

    # Each of three kinds of case, and each complication, shifts a few items.
    items = [*labs, *vitals]
    facts = pd.DataFrame([ITEMS.get(item, (f"Item {item}", "units", 10.0)) for item in items])
    shifts = random.normal(0, 0.3, (8, len(items))) * (random.random((8, len(items))) < 0.4)
    log_level = np.log(facts[2].to_numpy()) + 0.08 * frailty[:, None] + random.normal(0, 0.13, (rows, len(items)))
    log_level += is_case[:, None] * shifts[case_code % 3] + (complication > 0)[:, None] * shifts[4 + complication]

    def measurements(first: int, count: int, admissions: np.ndarray, unlinked: float) -> Iterator[pd.DataFrame]:
        total = (events or 40 * rows) // 2 if count else 0
        for start in range(0, max(total, 1), CHUNK):
            size = min(CHUNK, total - start)
            row = random.choice(admissions, size)
            item = first + random.integers(max(count, 1), size=size)
            yield pd.DataFrame(
                {
                    "subject_id": subject[row],
                    "hadm_id": pd.arrays.IntegerArray(hadm[row], random.random(size) < unlinked),
                    "itemid": np.take(items, item),
                    "charttime": admitted[row] + random.integers(1, 7000, size) * np.timedelta64(1, "m"),
                    "valuenum": np.exp(log_level[row, item] + random.normal(0, 0.05, size)).round(2),
                    "valueuom": pd.Series(facts[1].array.take(item)),
                }
            )

    write_batches(folder / "hosp/labevents.csv.gz", measurements(0, len(labs), np.arange(rows), 0.4))
    in_icu = np.flatnonzero(random.random(rows) < 0.4)
    write_batches(folder / "icu/chartevents.csv.gz", measurements(len(labs), len(vitals), in_icu, 0.0))
    for name in ("hosp/d_labitems", "icu/d_items"):
        write_table(folder / f"{name}.csv.gz", pd.DataFrame({"itemid": items, "label": facts[0]}))

"""The same table, saved as people save it, reads the same or names the cause."""

import gzip

import arff
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import claims

from hhsae_lightning.data.cells import as_numbers, infer, plain_numbers
from hhsae_lightning.data.domains.table import TableDataModule, TableSettings
from hhsae_lightning.data.reading import read_batches
from hhsae_lightning.data.settings import ReadSettings
from hhsae_lightning.errors import UserError

FRAME = claims(300)
TEXT = FRAME.to_csv(index=False)
COMMAS = "," * (FRAME.shape[1] - 1)


def read(path, **settings):
    data = TableDataModule(TableSettings(path=str(path), **{"label": "fraud", "id": "claim"} | settings)).setup()
    return data.preprocessor.to_json(), data.train.x.tolist(), data.table.y.tolist(), list(data.test.ids)


def respelled(**columns):
    return FRAME.assign(**columns).to_csv(index=False)


def dates(form):
    return respelled(day=pd.to_datetime(FRAME["day"]).dt.strftime(form))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "t.csv"
    path.write_text(TEXT)
    return read(path)


SAME = {
    "semicolon": (FRAME.to_csv(index=False, sep=";"), {}),
    "tab": (FRAME.to_csv(index=False, sep="\t"), {}),
    "pipe": (FRAME.to_csv(index=False, sep="|"), {"sep": "pipe"}),
    "decimal comma": (FRAME.to_csv(index=False, sep=";", decimal=","), {"decimal": "comma"}),
    "thousands": (respelled(amount=FRAME["amount"].map("{:,.2f}".format)), {"decimal": "point"}),
    "byte-order mark": ("\ufeff" + TEXT, {}),
    "mixed line ends": (TEXT.replace("\n", "\r\n", 9), {}),
    "a line of spaces": (TEXT.replace("\n000007", "\n  \n000007"), {}),
    "typeset minus": (respelled(noise0=FRAME["noise0"].astype(str).str.replace("-", "\u2212")), {}),
    "brackets": (respelled(noise0=FRAME["noise0"].astype(str).str.replace(r"-(.*)", r"(\1)", regex=True)), {}),
    "spreadsheet errors": (FRAME.to_csv(index=False, na_rep="#DIV/0!"), {}),
    "crlf": (TEXT.replace("\n", "\r\n"), {}),
    "cp1252": (TEXT.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (TEXT.encode("utf-16"), {"encoding": "utf-16"}),
    "blank rows": (TEXT.replace("\n000007", f"\n\n{COMMAS}\n000007") + "\n\n", {}),
    "title": ("Claims export\n\n" + TEXT, {}),
    "padded title": (f"fraud{COMMAS}\n{COMMAS}\n" + TEXT, {}),
    "question marks": (FRAME.to_csv(index=False, na_rep="?"), {}),
    "NULL": (FRAME.to_csv(index=False, na_rep="NULL"), {}),
    "infinities": (FRAME.to_csv(index=False, na_rep="-inf"), {}),
    "yes and no": (respelled(fraud=FRAME["fraud"].map({0: "NO", 1: "Yes"})), {}),
    "true and false": (respelled(fraud=FRAME["fraud"].astype(bool)), {}),
    "1.0": (respelled(fraud=FRAME["fraud"].astype(float)), {}),
    "named label": (respelled(fraud=FRAME["fraud"].map({0: "ok", 1: "Fraud"})), {"positive": "FRAUD"}),
    "label's letter case": (TEXT.replace("fraud", "FRAUD", 1), {}),
    "unlabelled rows": (TEXT + TEXT.splitlines()[1][:-1] + "\n", {}),
    "day first": (dates("%d/%m/%Y"), {}),
    "month first": (dates("%m/%d/%Y"), {}),
    "month names": (dates("%d %b %Y"), {}),
    "short years": (dates("%d.%m.%y"), {"date_format": "%d.%m.%y"}),
}


@pytest.mark.parametrize(("content", "settings"), SAME.values(), ids=SAME)
def test_spellings_of_a_text_file_read_the_same(content, settings, clean, tmp_path):
    path = tmp_path / "a=b [1].csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert read(path, **settings) == clean


def save_arff(path):
    kinds = [(name, "NUMERIC" if FRAME[name].dtype.kind in "if" else "STRING") for name in FRAME]
    rows = FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist()
    path.write_text(
        arff.dumps({"relation": "claims", "attributes": kinds, "data": rows}).replace(
            "day STRING", "day date yyyy-MM-dd"
        )
    )


FORMATS = {
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "t.parquet": lambda path: (
        FRAME.assign(day=pd.to_datetime(FRAME["day"])).set_axis(FRAME.index[::-1] ** 2).to_parquet(path)
    ),
    "t.arff": save_arff,
}


@pytest.mark.parametrize("name", FORMATS)
def test_other_formats_read_the_same(name, clean, tmp_path):
    FORMATS[name](tmp_path / name)
    assert read(tmp_path / name) == clean


def test_a_workbook_with_a_title_reads_the_same(tmp_path):
    frame = FRAME.assign(shop=FRAME["shop"].str.lstrip("="), day=pd.to_datetime(FRAME["day"]))
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        frame.to_excel(book, index=False, startrow=2)
        book.sheets["Sheet1"]["A1"] = "Claims export"
    assert read(tmp_path / "t.xlsx") == read(tmp_path / "t.csv")


def test_a_file_with_no_header_keeps_its_first_row(clean, tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False, header=False)
    assert read(tmp_path / "t.csv", label=f"column{FRAME.shape[1] - 1}", id="column0")[1:] == clean[1:]


REFUSED = {
    "data.decimal": FRAME.to_csv(index=False, sep=";", decimal=","),
    "data.encoding": TEXT.encode("cp1252"),
    "data.header": FRAME.to_csv(index=False, header=False),
    "data.date_format": respelled(day=np.resize(["01/02/2024", "03/04/2024"], len(FRAME))),
    "data.positive": respelled(fraud=FRAME["hour"]),
    "one class": respelled(fraud=0),
    "Too few positives": respelled(fraud=(FRAME.index < 3).astype(int)),
    "no rows": "",
    "the limit is 2,000": ",".join(f"c{n}" for n in range(2001)) + "\n" + ",".join("1" * 2001) + "\n",
    "Did you mean 'frauds'": TEXT.replace("fraud", "frauds", 1),
    "Line: 12": TEXT.replace("\n000010,", "\n000010,extra,"),
}


@pytest.mark.parametrize(("cause", "content"), REFUSED.items(), ids=REFUSED)
def test_what_cannot_be_settled_names_its_cause(cause, content, tmp_path):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UserError, match=cause):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.arff", "t.csv.gz"])
def test_a_damaged_file_is_a_user_error(name, tmp_path):
    (tmp_path / name).write_text("not what its name says")
    with pytest.raises(UserError, match=name):
        read(tmp_path / name)


def test_repeated_names_late_quotes_and_hash_signs_lose_nothing(tmp_path):
    (tmp_path / "t.csv").write_text("a,a,\n" + "1,x,3\n" * 30_000 + '#2,"y,z",4\n')
    rows = pd.concat(read_batches(tmp_path / "t.csv", ReadSettings(), ["a"]))
    assert list(rows.columns) == ["a", "a_2", "column2"]
    assert (len(rows), rows.iloc[-1].tolist()) == (30_001, ["#2", "y,z", "4"])


def test_stray_text_among_numbers_is_never_silent():
    column = pd.Series(["1.5", "2.5", "<0.1", "4"], name="lab")
    typed, warning = infer(column, ReadSettings())
    assert typed.dtype == "category"
    assert "'<0.1'" in warning
    assert "'0 kg'" in infer(pd.Series([f"{n} kg" for n in range(50)], name="weight"), ReadSettings())[1]
    assert infer(column, ReadSettings(numeric=["lab"]))[0].isna().tolist() == [False, False, True, False]


def test_too_many_levels_are_refused():
    with pytest.raises(UserError, match="the limit is 50,000"):
        infer(pd.Series([f"user{n}" for n in range(50_001)], name="who"), ReadSettings())


@pytest.mark.parametrize("decimal", [None, "point", "comma"])
@pytest.mark.parametrize("odd", ["1e-3", "NaN", "-inf", "1.234", " 7 ", "?", "(5)"])
def test_the_short_cut_for_plain_numbers_changes_no_value(odd, decimal):
    cells, settings = ["2", None, "-40", odd], ReadSettings(decimal=decimal)
    from_file, by_hand = pd.Series(cells, dtype=pd.ArrowDtype(pa.string())), pd.Series(cells, dtype=object)
    assert (plain_numbers(from_file) is None) == (odd in (" 7 ", "?", "(5)"))
    np.testing.assert_array_equal(as_numbers(from_file, settings), as_numbers(by_hand, settings))

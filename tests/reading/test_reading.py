"""The same table, saved as people save it, reads the same or names the cause."""

import bz2
import csv
import errno
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile

import arff
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from support import claims

from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading import cells, formats
from hhsae_lightning.reading.delimited import connect
from hhsae_lightning.reading.files import read_batches, read_parts
from hhsae_lightning.reading.settings import ReadSettings
from hhsae_lightning.writing import write_batches

FRAME = claims(300)
TEXT = FRAME.to_csv(index=False)
COMMAS = "," * (FRAME.shape[1] - 1)


def read(path, **settings):
    data = TableDataModule(TableSettings(path=str(path), **{"label": "fraud", "id": "claim"} | settings)).prepare()
    return data.preprocessor.features, data.train.x.tolist(), data.table.y.tolist(), list(data.test.ids)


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
    "quotes as Spark escapes them": (TEXT.replace('(""x"")', '(\\"x\\")'), {}),
    "single quotes": (FRAME.to_csv(index=False, quotechar="'"), {"quote": "single"}),
    "pipe": (FRAME.to_csv(index=False, sep="|"), {"sep": "pipe"}),
    "decimal comma": (FRAME.to_csv(index=False, sep=";", decimal=","), {"decimal": "comma"}),
    "decimal comma, unasked": (FRAME.to_csv(index=False, sep=";", decimal=","), {}),
    "thousands": (respelled(amount=FRAME["amount"].map("{:,.2f}".format)), {"decimal": "point"}),
    "byte-order mark": ("\ufeff" + TEXT, {}),
    "mixed line ends": (TEXT.replace("\n", "\r\n", 9), {}),
    "a line of spaces": (TEXT.replace("\n000007", "\n  \n000007"), {}),
    "typeset minus": (respelled(noise0=FRAME["noise0"].astype(str).str.replace("-", "\u2212")), {}),
    "brackets": (respelled(noise0=FRAME["noise0"].astype(str).str.replace(r"-(.*)", r"(\1)", regex=True)), {}),
    "spreadsheet errors": (FRAME.to_csv(index=False, na_rep="#DIV/0!"), {}),
    "old Mac line ends": (TEXT.replace("\n", "\r"), {}),
    "doubled carriage returns": (TEXT.replace("\n", "\r\r\n"), {}),
    "a title and a line of spaces": ("Claims export\n" + TEXT + "  \n", {}),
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


def save_stream(path):
    table = pa.table(FRAME)
    with pa.ipc.new_stream(str(path), table.schema) as stream:
        stream.write_table(table, 100)


FORMATS = {
    "t.arrow": save_stream,
    "t.csv.gzip": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "T.CSV.GZ": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "t.parquet": lambda path: (
        FRAME.assign(day=pd.to_datetime(FRAME["day"])).set_axis(FRAME.index[::-1] ** 2).to_parquet(path)
    ),
    "t.arff": save_arff,
    "t.csv.zst": lambda path: FRAME.to_csv(path, index=False),
    "t.csv.zip": lambda path: FRAME.to_csv(path, index=False),
    "t.csv.bz2": lambda path: path.write_bytes(bz2.compress(TEXT.encode())),
    "t.csv.xz": lambda path: path.write_bytes(lzma.compress(TEXT.encode())),
    "marked.jsonl": lambda path: path.write_text(FRAME.to_json(orient="records", lines=True), "utf-8-sig"),
    "t.feather": FRAME.to_feather,
    "t.json": lambda path: FRAME.to_json(path, orient="records"),
    "t.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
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
    "data.decimal": respelled(amount=(1000 + FRAME.index).map("{:,}".format)),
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
    "Line: 303": "Claims export\n" + TEXT + "End of report\n",
    "1 line.* only spaces": TEXT.replace("\n000010,", "\n \n000010,extra,"),
    "from row 52 on.*data.skip=51": "a,b\n" + "1,2\n" * 50 + TEXT,
}


@pytest.mark.parametrize(("cause", "content"), REFUSED.items(), ids=REFUSED)
def test_what_cannot_be_settled_names_its_cause(cause, content, tmp_path):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UserError, match=cause):
        read(tmp_path / "t.csv")


OTHERS = ["t.zip", "t.csv.zst", "t.feather", "t.jsonl", "t.dta", "t.xpt", "t.sas7bdat", "t.sav"]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.arff", "t.csv.gz", *OTHERS])
def test_a_damaged_file_is_a_user_error(name, tmp_path):
    (tmp_path / name).write_text("not what its name says")
    with pytest.raises(UserError, match=name):
        read(tmp_path / name)


def test_repeated_names_late_quotes_and_hash_signs_lose_nothing(tmp_path):
    (tmp_path / "t.csv").write_text("a,a,\n" + "1,x,3\n" * 30_000 + '#2,"y,z",4\n')
    rows = pd.concat(read_batches(tmp_path / "t.csv", ReadSettings()))
    assert list(rows.columns) == ["a", "a_2", "column2"]
    assert (len(rows), rows.iloc[-1].tolist()) == (30_001, ["#2", "y,z", "4"])


def test_a_zip_a_folder_and_a_pattern_are_one_table(clean, tmp_path, capsys):
    (tmp_path / "parts").mkdir()
    FRAME[:100].to_csv(tmp_path / "parts/part-2.csv", index=False)
    FRAME[:0].to_csv(tmp_path / "parts/part-3.csv", index=False)
    FRAME[100:][FRAME.columns[::-1]].to_parquet(tmp_path / "parts/part-10.parquet")
    for name in ("_SUCCESS", ".part-2.csv.crc", "README.md"):
        (tmp_path / "parts" / name).write_text("no part")
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "parts")
    for path in (tmp_path / "parts", tmp_path / "parts/part-*", tmp_path / "**/part-*", archive):
        assert read(path) == clean
    assert "'.part-2.csv.crc', 'README.md', '_SUCCESS'" in capsys.readouterr().err
    (tmp_path / "parts/shops.csv").write_text("shop,town\na,b\n")
    with pytest.raises(UserError, match=r"part-2\.csv and shops\.csv are not parts of one table"):
        read(tmp_path / "parts")


@pytest.mark.parametrize("name", ["licence-claims.csv", "License.csv", "readme 2024.txt", "licence/2024.csv"])
def test_a_part_may_be_named_like_a_licence(name, tmp_path):
    (tmp_path / "licence").mkdir()
    for own in ("car-claims.csv", name):
        (tmp_path / own).write_text("a,b\n1,x\n")
    (tmp_path / "LICENSE.txt").write_text("Free to use, with credit.\n")
    assert len(rows_of(tmp_path)) == 2


def test_the_sheets_that_are_not_read_are_named(tmp_path, capsys):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name in ("May", "June"):
            FRAME[:3].to_excel(book, sheet_name=name, index=False)
    assert len(rows_of(tmp_path / "t.xlsx")) == 3
    assert "not 'June'" in capsys.readouterr().err


@pytest.mark.parametrize("save", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather])
def test_a_table_with_no_row_keeps_its_columns(save, tmp_path):
    save(FRAME[:0], path := tmp_path / f"t.{save.__name__[3:]}")
    assert list(rows_of(path).columns) == list(FRAME.columns)


def test_hive_folders_give_their_column(tmp_path):
    frame = FRAME.assign(shop=FRAME["shop"].mask(FRAME.index % 9 == 0))
    frame.to_parquet(tmp_path / "t", partition_cols=["shop", "zip"])
    rows = pd.concat(read_batches(tmp_path / "t", ReadSettings())).sort_values("claim")
    assert rows[["shop", "zip"]].fillna("").to_numpy().tolist() == frame[["shop", "zip"]].fillna("").to_numpy().tolist()


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "disk is full"),
        (MemoryError(), "not enough memory"),
        (duckdb.OutOfMemoryException("failed to allocate"), "not enough memory"),
    ],
)
def test_a_full_disk_or_memory_is_not_blamed_on_the_file(error, cause, tmp_path, monkeypatch):
    def fail(**_):
        raise error

    (tmp_path / "t.csv").write_text(TEXT)
    monkeypatch.setattr(duckdb, "connect", fail)
    with pytest.raises(UserError, match=cause) as raised:
        read(tmp_path / "t.csv")
    assert "data.sep" not in str(raised.value)


@pytest.mark.parametrize("name", ["t.json", "t.csv", "t.jsonl"])
@pytest.mark.parametrize("orient", ["columns", "split"])
def test_no_message_quotes_much_of_a_file(name, orient, tmp_path):
    FRAME[:100].to_json(tmp_path / name, orient=orient)
    with pytest.raises(UserError) as raised:
        read(tmp_path / name)
    assert len(str(raised.value)) < 1000


def test_a_wide_file_is_read_on_a_machine_with_32_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    with connect(gigabytes=1) as database:
        assert database.sql("SELECT current_setting('threads')").fetchall() == [(2,)]
    (tmp_path / "t.csv").write_text(",".join(f"c{n}" for n in range(2000)) + ("\n" + ",".join(["1.25"] * 2000)) * 50)
    assert sum(map(len, read_batches(tmp_path / "t.csv", ReadSettings()))) == 50


def rows_of(path, **settings):
    return pd.concat(read_batches(path, ReadSettings(**settings)))


@pytest.mark.parametrize("sep", ["\t", ","])
def test_stray_quotes_swallow_no_row(sep, tmp_path):
    def save(notes, end=""):
        (tmp_path / "t.txt").write_text(
            "".join(f"{n}{sep}{note}{sep}2\n" for n, note in [("a", "b"), *enumerate(notes)]) + end
        )
        return tmp_path / "t.txt"

    notes = ["fine"] * 5 + ['"open'] + ["fine"] * 32 + ['12"', "fine"]
    with pytest.raises(UserError, match=r"row 7 .* makes one cell of 34 lines.*data\.quote=none"):
        rows_of(save(notes))
    assert rows_of(save(notes), quote="none")["b"].tolist() == notes
    assert len(rows_of(save(notes), quote="double")) == 7
    with pytest.raises(UserError, match=r"row 7 .* makes one cell"):
        rows_of(save(notes, end=f'9{sep}"x{sep}y"{sep}2\n'))
    if sep == "\t":  # a quote that is never closed can only be a character
        assert rows_of(save(notes[:9]))["b"].tolist() == notes[:9]


def test_stray_quotes_anywhere_give_every_row_or_a_refusal(tmp_path):
    random = np.random.default_rng(0)
    for _ in range(40):
        sep, width = random.choice([",", ";", "\t"]), int(random.integers(2, 5))
        rows = [["id", "item", "town", "y"], *([f"A{n}", "tv", f"town{n}", str(n % 2)] for n in range(40))]
        for cell in random.choice(['"big tv', 'tv 55"', '"big tv', 'tv 55"', f'"tv{sep} used"', '"big" tv', '"'], 3):
            rows[random.integers(1, 41)][1] = cell
        (tmp_path / "t.csv").write_text("".join(sep.join(row[:width]) + "\n" for row in rows) + " \n" * (width == 3))
        try:
            assert len(rows_of(tmp_path / "t.csv")) == 40
        except UserError as error:
            assert "quote" in str(error)


def test_prose_with_as_many_commas_as_a_row_is_one_cell(tmp_path):
    texts = ["Hello\nThanks, Bob", "12 Main St\nSpringfield, IL", "Roses\nare red, too\nand blue, too", "ok"]
    pd.DataFrame({"label": ["ham", "spam"] * 2, "text": texts}).to_csv(tmp_path / "t.csv", index=False)
    assert rows_of(tmp_path / "t.csv")["text"].tolist() == texts
    texts = ["Dear all\nthanks"] * 60 + ["It came on May 2, 2024\nand broke"]
    pd.DataFrame({"text": texts, "id": range(61)}).to_csv(tmp_path / "t.csv", index=False)
    assert rows_of(tmp_path / "t.csv")["text"].tolist() == texts


def test_decimal_commas_in_every_column_are_no_separators(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n" + "1,5;2,5\n" * 20)
    assert rows_of(tmp_path / "t.csv").to_dict("list") == {"a": ["1,5"] * 20, "b": ["2,5"] * 20}


def with_spreadsheet_rows(text):
    """The first cell of each row that starts with r, by its number."""
    rows = enumerate(csv.reader(io.StringIO(text)), start=1)
    return {number: row[0] for number, row in rows if row and row[0].startswith("r")}


@pytest.mark.parametrize("title", ["", "Export\n", "\n\nExport\n\n", "Export,,\n,,\n"])
@pytest.mark.parametrize(("end", "blank"), [("\n", "  "), ("\r\n", ""), ("\r", "")])
def test_a_row_is_named_as_in_a_spreadsheet(title, end, blank, tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "BATCH_CELLS", 90)
    text = title + f'k,b,c\nr0,1,x\n\n\nr1,2,"two\n\nlines\n"\n,,\n{blank}\nr2,3,5" disk\nr3,4,"a\nb"\n\nr4,5,z\n'
    (tmp_path / "t.csv").write_bytes(text.replace("\n", end).encode())
    rows = pd.concat(batch.rows for batch in read_parts(tmp_path / "t.csv", ReadSettings()))
    assert rows["k"].to_dict() == with_spreadsheet_rows(text)
    assert rows["c"].iloc[1] == "two\n\nlines\n"


@pytest.mark.parametrize("odd", ["r1|70|0\n\n\nr2|71|0\n\n", "r1|70|0", 'r1|"7\n0"|0\nr2|71|0\n', ""])
def test_small_files_keep_their_own_names_and_rows(odd, tmp_path):
    texts = {f"p{n}.psv": "k|pulse|ill\n" + (odd if n == 3 else "r0|60|1\n" * n) for n in range(1, 7)}
    for name, text in texts.items():
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
    batches = list(read_parts(tmp_path, ReadSettings()))
    rows = pd.concat(batch.rows.assign(file=batch.file) for batch in batches)
    assert len(batches) == (6 if '"' in odd else 2)
    for name, text in texts.items():
        assert rows["k"][rows["file"] == name].to_dict() == with_spreadsheet_rows(text.replace("|", ","))
    (tmp_path / "p5.psv").write_text("k|pulse|ill\n" + "r1|70|0\n" * 4 + "r2|70|0|9\n" + "r3|70|0\n" * 4)
    with pytest.raises(UserError, match=r"p5\.psv.*Line: 6"):
        rows_of(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a scratch file has a name")
def test_no_copy_of_the_rows_has_a_name_while_they_are_read_and_written(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    FRAME.to_csv(tmp_path / "t.csv.zip", index=False, encoding="utf-16")
    seen = []

    def batches():
        for batch in read_batches(tmp_path / "t.csv.zip", ReadSettings(encoding="utf-16")):
            yield batch
            seen.append([path.name for path in tmp_path.iterdir()])

    assert write_batches(tmp_path / "out.csv", batches()) == len(rows_of(tmp_path / "out.csv")) == 300
    assert seen == [["t.csv.zip"]]


def test_an_escape_after_the_first_rows_names_its_setting(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,x\n" * 30_000 + '2,"say \\"y\\", twice"\n')
    with pytest.raises(UserError, match=r"(?s)Line: 30002.*data\.escape"):
        rows_of(tmp_path / "t.csv")
    assert rows_of(tmp_path / "t.csv", escape="backslash")["b"].iloc[-1] == 'say "y", twice'


@pytest.mark.parametrize("name", ["t.dta", "t.dta.gz"])
def test_a_stata_number_with_a_labelled_code_stays_a_number(name, tmp_path):
    rows = pd.DataFrame({"age": np.resize([99, *range(20, 60)], 200), "sex": np.resize([1, 2, 2, 1, 7], 200)})
    labels = {"age": {99: "Refused"}, "sex": {1: "M", 2: "F"}}
    rows.assign(y=rows.index % 3 == 0).to_stata(tmp_path / name, write_index=False, value_labels=labels)
    data = TableDataModule(path=tmp_path / name, label="y").prepare()
    assert data.table.features["age"].tolist() == rows["age"].tolist()
    assert data.table.features["sex"][:5].tolist() == ["M", "F", "F", "M", "7"]

    rows[:1].to_stata(tmp_path / name, write_index=False, value_labels=labels)  # here every age has a label
    [new] = read_batches(tmp_path / name, data.preprocessor.for_files(ReadSettings()))
    assert new.iloc[0].tolist() == [99, "M"]


@pytest.mark.parametrize("version", [5, 8])
def test_a_narrow_sas_transport_file_keeps_every_row(version, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "batch_rows", lambda width: 40)
    rows = pd.DataFrame({"a": np.arange(101.0), "b": np.resize(["x", ""], 101)})
    pyreadstat.write_xport(rows, tmp_path / "t.xpt", file_format_version=version)
    assert rows_of(tmp_path / "t.xpt").to_numpy().tolist() == rows.to_numpy().tolist()


def test_a_sas_transport_file_takes_any_of_pythons_encodings(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"a": ["café", "thé"]}), path := tmp_path / "t.xpt")
    assert rows_of(path)["a"].tolist() == ["café", "thé"]
    path.write_bytes(path.read_bytes().replace("é".encode(), "é ".encode("latin-1")))
    assert rows_of(path, encoding="latin-1")["a"].tolist() == ["café", "thé"]
    with pytest.raises(UserError, match=r"data\.encoding"):
        rows_of(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.jsonl", b'{"a": 1, "A": 2}', "keys that differ only in letter case"),
        ("t.npy", b"\x93NUMPY", "format that is not read"),
        ("t.csv", gzip.compress(b"a,b"), "ending of its format"),
    ],
)
def test_a_file_that_is_not_read_gets_the_right_diagnosis(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        rows_of(tmp_path / name)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
def test_rows_of_gaps_can_keep_their_places(name, tmp_path):
    rows = pd.DataFrame({"a": [np.nan, 1, np.nan, 3], "b": [None, "x", None, "y"]})
    {"t.csv": rows.to_csv, "t.parquet": rows.to_parquet, "t.xlsx": rows.to_excel}[name](tmp_path / name, index=False)
    if name == "t.csv":
        (tmp_path / name).write_text(",\n" + (tmp_path / name).read_text() + "\n")
    kept = pd.concat(read_batches(tmp_path / name, ReadSettings(), keep_gaps=True))
    assert kept["b"].fillna("").tolist() == ["", "x", "", "y"]
    assert len(rows_of(tmp_path / name)) == 2

"""The exports on a real PostgreSQL and a local Spark. `make test-engines` runs them."""

import datetime
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from awkward import check_engine, same_lines, table
from support import claims, cli

from experiments.export import roughen
from hhsae_lightning import HHSAE, score_spark
from hhsae_lightning.errors import UserError
from hhsae_lightning.export.spark import unpack
from hhsae_lightning.storage import models

pytestmark = pytest.mark.engines
FORMAT_1 = Path(__file__).parents[1] / "stored/format-1"
POSTGRES_TYPES = {
    "double": "float8", "float": "real", "int64": "bigint", "string": "text", "bool": "boolean", "date32[day]": "date",
    "timestamp[us]": "timestamp", "timestamp[us, tz=UTC]": "timestamptz", "time64[us]": "time",
    "duration[us]": "interval",
}  # fmt: skip


@pytest.fixture(scope="module")
def psql():
    """Runs SQL on a server of its own, on loopback."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        pytest.skip("needs PostgreSQL's server programs (on Debian, the package postgresql)")
    programs, user = Path(found).resolve().parent, "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def serve(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, user=user, check=True)

        def run(sql, given=None):
            server = ["-h", "127.0.0.1", "-p", str(port), "-U", "tester", "-d", "postgres"]
            command = [programs / "psql", "-XAtq", *server, "-c", sql]
            return subprocess.run(command, input=given, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout

        serve("initdb", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        serve("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -c timezone=Asia/Tokyo", "start")
        yield run
        serve("pg_ctl", "-w", "-m", "immediate", "stop")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql", reason="needs the spark extra")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("needs Java 17")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "100",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        session = sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
        yield session
        session.stop()


def loads(spark):
    """How many models each Python worker has loaded."""

    def tell(batches):
        for _ in batches:
            yield pa.RecordBatch.from_pydict({"worker": [os.getpid()], "loads": [unpack.cache_info().misses]})

    return dict(spark.range(8, numPartitions=8).mapInArrow(tell, "worker long, loads long").collect())


def in_quotes(text):
    return '"' + str(text).replace('"', '""') + '"'


def test_postgres_keeps_the_rows_that_our_rules_do(psql, tmp_path):
    rows, name = table(seed=1, odd=True), "it's \\ Claims"
    columns = ", ".join(f"{in_quotes(field.name)} {POSTGRES_TYPES[str(field.type)]}" for field in rows.schema)
    lines = [",".join("" if cell is None else in_quotes(cell) for cell in row.values()) for row in rows.to_pylist()]
    psql(f"CREATE TABLE {in_quotes(name)} ({columns})")
    psql(f"COPY {in_quotes(name)} FROM STDIN (FORMAT csv)", "\n".join(lines))

    def ask(query):
        found = psql(f'SELECT json_build_array(module_, module_name) FROM ({query}) AS ruled ORDER BY "row"')
        return [tuple(json.loads(line)) for line in found.splitlines()]

    check_engine(ask, "postgres", f"public.{name}", tmp_path)


def test_spark_keeps_the_rows_that_our_rules_do(spark, tmp_path):
    rows = table(seed=1, odd=True)
    stored = {"clock": rows["clock"].cast(pa.time32("s")).cast("string"), "wait": rows["wait"].cast("int64")}
    pq.write_table(pa.table({name: rows[name] for name in rows.column_names} | stored), tmp_path / "rows.parquet")
    frame = spark.read.parquet(str(tmp_path / "rows.parquet"))
    frame = frame.withColumn("wait", frame["wait"] * datetime.timedelta(microseconds=1))
    frame.cache().createOrReplaceTempView("claims")

    def ask(query):
        return [line[1:] for line in sorted(spark.sql(query).select("row", "module_", "module_name").collect())]

    check_engine(ask, "spark", "claims", tmp_path)


@pytest.mark.parametrize("stored", [False, True], ids=["trained", "format 1"])
def test_two_workers_score_as_the_command_does_and_load_the_model_once_each(spark, stored, request, tmp_path):
    folder = shutil.copytree(
        (FORMAT_1 if stored else request.getfixturevalue("claims_run")) / "model", tmp_path / "model"
    )
    rough = roughen(models.load(folder).fitted.preprocessor, claims(2000, seed=1), seed=0)
    rough = rough.rename(columns={"amount": "AMOUNT"}).assign(**{"a.b": [[1, None]] * len(rough), "Risk": 5})
    source, output = tmp_path / "rows.parquet", tmp_path / "scored.parquet"
    rough.to_parquet(source)
    assert cli("task=score", f"model_dir={folder}", f"input={source}", f"output={output}").status == 0
    ours = pd.read_parquet(output).rename(columns={"risk": "risk_"})

    frame = spark.read.parquet(str(source)).repartition(6)
    scored = score_spark(frame, folder)
    shutil.rmtree(folder)  # as on an executor, which cannot see it

    before = loads(spark)
    theirs = scored.toArrow().sort_by("claim")
    new = [count - before.get(worker, 0) for worker, count in loads(spark).items()]
    assert max(new) == 1
    assert sum(new) >= 2
    assert theirs.column_names == [*rough.columns, *ours.columns.drop("claim")]
    assert theirs.select(list(rough.columns)).to_pydict() == frame.toArrow().sort_by("claim").to_pydict()
    same_lines(theirs.select(list(ours.columns)).to_pandas(), ours)
    assert ours["module"].nunique() > 1
    assert score_spark(frame.limit(0), FORMAT_1).count() == 0


def test_a_timestamp_counts_as_the_session_shows_it(spark):
    rows = claims(50)
    frame = spark.createDataFrame(pa.Table.from_pandas(rows))
    theirs = score_spark(frame.withColumn("day", frame["day"].cast("timestamp")), FORMAT_1).toArrow().to_pandas()
    ours = HHSAE.load(FORMAT_1).explain(rows)
    same_lines(theirs[ours.columns], ours)


def test_a_missing_column_is_named_before_any_work(spark):
    with pytest.raises(UserError, match="lacks: 'hour'"):
        score_spark(spark.createDataFrame(pa.Table.from_pandas(claims(5).drop(columns="hour"))), FORMAT_1)
    with pytest.raises(UserError, match="takes a Spark DataFrame"):
        score_spark(claims(5), FORMAT_1)

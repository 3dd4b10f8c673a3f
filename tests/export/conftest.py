"""The SQL engines: DuckDB, a real PostgreSQL and a local Spark."""

import datetime
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

POSTGRES_TYPES = {
    "double": "float8", "float": "real", "int64": "bigint", "string": "text", "large_string": "text",
    "bool": "boolean", "date32[day]": "date",
    "timestamp[us]": "timestamp", "timestamp[us, tz=UTC]": "timestamptz", "time64[us]": "time",
    "duration[us]": "interval",
}  # fmt: skip


@pytest.fixture(scope="session")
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

        def run(sql):
            server = ["-h", "127.0.0.1", "-p", str(port), "-U", "tester", "-d", "postgres"]
            command = [programs / "psql", "-XAtq", *server, "-v", "ON_ERROR_STOP=1"]
            return subprocess.run(command, input=sql, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout

        serve("initdb", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        serve("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -c timezone=Asia/Tokyo", "start")
        yield run
        serve("pg_ctl", "-w", "-m", "immediate", "stop")


@pytest.fixture(scope="session")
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


class Table(NamedTuple):
    dialect: str
    name: str  # for `table=`
    run: object  # a query -> a DataFrame of its rows, in the order of their column `row`


def in_quotes(text):
    return '"' + str(text).replace('"', '""') + '"'


def in_duckdb(rows, request):
    database = duckdb.connect(config={"threads": 1}).register("given", rows)
    database.execute(
        """SET TimeZone = 'Asia/Tokyo'; CREATE SCHEMA fraud; CREATE TABLE fraud."it's; a.b" AS FROM given"""
    )
    return Table("duckdb", 'fraud."it\'s; a.b"', lambda query: database.sql(query).df().sort_values("row"))


def in_postgres(rows, request):
    psql, name = request.getfixturevalue("psql"), "it's \\ Claims"
    columns = ", ".join(f"{in_quotes(field.name)} {POSTGRES_TYPES[str(field.type)]}" for field in rows.schema)
    lines = [",".join("" if cell is None else in_quotes(cell) for cell in row.values()) for row in rows.to_pylist()]
    psql(f"DROP TABLE IF EXISTS {in_quotes(name)}; CREATE TABLE {in_quotes(name)} ({columns})")
    psql(f"COPY {in_quotes(name)} FROM STDIN (FORMAT csv);\n" + "\n".join(lines))

    def run(query):
        return pd.DataFrame(json.loads(psql(f'SELECT json_agg(found ORDER BY "row") FROM ({query}) AS found')))

    return Table("postgres", f"public.{name}", run)


def in_spark(rows, request):
    """Spark has no time of day, and reads no duration from Parquet."""
    spark, path = request.getfixturevalue("spark"), request.getfixturevalue("tmp_path") / "rows.parquet"
    stored = dict(zip(rows.column_names, rows.columns, strict=True))
    durations = [name for name, column in stored.items() if pa.types.is_duration(column.type)]
    stored |= {name: stored[name].cast("int64") for name in durations}
    stored |= {name: c.cast(pa.time32("s")).cast("string") for name, c in stored.items() if pa.types.is_time(c.type)}
    pq.write_table(pa.table(stored), path)
    frame = spark.read.parquet(str(path))
    frame = frame.withColumns({name: frame[name] * datetime.timedelta(microseconds=1) for name in durations})
    frame.createOrReplaceTempView("claims")
    return Table("spark", "claims", lambda query: spark.sql(query).toArrow().to_pandas().sort_values("row"))


@pytest.fixture(params=[in_duckdb, in_postgres, pytest.param(in_spark, marks=pytest.mark.engines)])
def load(request):
    """Puts an Arrow table with a column `row` into an engine, and gives a `Table`."""
    return lambda rows: request.param(rows, request)

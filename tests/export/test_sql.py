"""Exported SQL gives the server's numbers on real SQLite, PostgreSQL and DuckDB."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import psycopg
import pytest
import sqlglot
from numpy.testing import assert_allclose

from pcaserve import Client
from pcaserve.errors import Forbidden, Invalid
from pcaserve.export import sql
from tests.client.samples import make_rows

TABLE = 'new "rows"; --'
COLUMN_TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "O": "TEXT"}


def quote_name(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.fixture(scope="module", params=["sqlite", "postgresql", "duckdb"])
def run_export(request, client):
    """Return a function that loads rows into a database, and returns the result of a model's exported query."""
    dialect = request.param
    if dialect == "postgresql":
        connection = psycopg.connect(
            request.getfixturevalue("postgres").create_database(), autocommit=True, cursor_factory=psycopg.RawCursor
        )
    else:
        connection = (sqlite3 if dialect == "sqlite" else duckdb).connect(":memory:")

    def run_query(model, rows):
        rows = rows.reset_index(names="row key")
        definitions = ", ".join(f"{quote_name(name)} {COLUMN_TYPES[dtype.kind]}" for name, dtype in rows.dtypes.items())
        placeholders = ", ".join(f"${index + 1}" if dialect == "postgresql" else "?" for index in range(rows.shape[1]))
        connection.execute(f"DROP TABLE IF EXISTS {quote_name(TABLE)}")
        connection.execute(f"CREATE TABLE {quote_name(TABLE)} ({definitions})")
        for row in rows.astype(object).where(rows.notna(), None).to_numpy().tolist():
            connection.execute(f"INSERT INTO {quote_name(TABLE)} VALUES ({placeholders})", row)
        query = client.export_version(model, format="sql", dialect=dialect, table=TABLE, passthrough="row key")
        cursor = connection.execute(query.decode())
        assert [column[0] for column in cursor.description] == ["row key", "PC1", "PC2", "PC3", "anomaly_score"]
        return np.array(sorted(cursor.fetchall()), float)[:, 1:]

    with closing(connection):
        yield run_query


def test_query_matches_server(run_export, linear_case):
    result = run_export(linear_case.model, linear_case.rows)
    assert_allclose(result[:, :-1], linear_case.scores, rtol=1e-9, atol=1e-10)
    assert_allclose(result[:, -1], linear_case.anomaly_score, rtol=1e-9)


def test_null_feature_gives_null_results(run_export, fitted_cases):
    case = fitted_cases["mixed"]
    rows = case.rows.copy()
    rows.loc[0, "color"], rows.iloc[4, 0] = None, np.nan
    assert np.isnan(run_export(case.model, rows)).all(axis=1).nonzero()[0].tolist() == [0, 4]


def test_absent_column_is_a_database_error(run_export, fitted_cases):
    case = fitted_cases["whitened"]
    with pytest.raises((sqlite3.Error, psycopg.Error, duckdb.Error), match="size"):
        run_export(case.model, case.rows.iloc[:, 1:])


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
def test_warehouse_dialect_matches_server_after_transpilation(client, fitted_cases, dialect):
    """Transpile the query from `dialect` and run it on DuckDB, because the warehouses cannot run locally."""
    case = fitted_cases["mixed-normalized"]
    query = client.export_version(case.model, format="sql", dialect=dialect, table="memory.main.new_rows").decode()
    with duckdb.connect() as connection:
        connection.from_df(case.rows).create("new_rows")
        result = connection.execute(sqlglot.transpile(query, read=dialect, write="duckdb")[0]).fetchall()
    assert_allclose(result, np.column_stack([case.scores, case.anomaly_score]), rtol=1e-9, atol=1e-10)


def test_kernel_model_and_oversized_query_are_rejected(client, fitted_cases, monkeypatch):
    with pytest.raises(Invalid, match="method=kernel"):
        client.export_version(fitted_cases["rbf"].model, format="sql")
    monkeypatch.setattr(sql, "MAX_SQL_COEFFICIENTS", 1_000)
    with pytest.raises(Invalid, match="70 columns"):
        sql.export_sql(client.download(fitted_cases["wide"].model)._model, "sqlite", "t")


@pytest.mark.parametrize(
    "options",
    [
        {"format": "onnx", "table": "t"},
        {"format": "sql", "dialect": "oracle"},
        {"format": "sql", "table": "a..b"},
        {"format": "sql", "passthrough": "pc1"},
    ],
)
def test_invalid_export_options_are_rejected(client, fitted_cases, options):
    with pytest.raises(Invalid, match=list(options)[-1]):
        client.export_version(fitted_cases["whitened"].model, **options)


def test_client_key_exports_only_formats_without_training_rows(authenticated_server, name, tmp_path):
    admin_client, scoring_client = (
        Client(authenticated_server.url, "admin-key"),
        Client(authenticated_server.url, "client-key"),
    )
    for method in ("standard", "kernel"):
        admin_client.fit(name, make_rows(), method=method)
    assert b"SELECT" in scoring_client.export_version(name, tmp_path / "model.sql")
    assert b"anomaly_score" in scoring_client.export_version(name, format="onnx")
    for model, export_format in ((name, "npz"), (f"{name}@2", "onnx")):
        with pytest.raises(Forbidden):
            scoring_client.export_version(model, format=export_format)
    admin_client.export_version(f"{name}@2", tmp_path / "kernel.onnx")
    assert (tmp_path / "kernel.onnx").stat().st_mode & 0o777 == 0o600

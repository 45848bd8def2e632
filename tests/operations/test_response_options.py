"""Preprocessing, `passthrough`, `output=vector` and `describe_input`, over HTTP."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from pcaserve.tables import NPY, PARQUET
from tests.harness import make_csv_body, make_unique_name
from tests.preprocessing.mixed_tables import OPTIONS, make_customers

CUSTOMERS = make_customers()
KEYS = {
    "shop": pa.array([7, None, 2**40], pa.int64()),
    "day": pa.array([datetime.date(2026, 1, day) for day in (1, 2, 3)]),
    "price": pa.array([Decimal("1.10"), Decimal("2.20"), None]),
}


def make_parquet_body(table, accept="application/json"):
    file = io.BytesIO()
    pq.write_table(table, file)
    return {"content": file.getvalue(), "headers": {"Content-Type": PARQUET, "Accept": accept}}


def make_keyed_table():
    return pa.table(CUSTOMERS.head(3).to_dict("list") | KEYS)


@pytest.fixture(scope="module")
def model_url(server):
    url, body = f"/v1/models/{make_unique_name()}", make_csv_body(CUSTOMERS.to_csv(index=False))
    server.http.post(f"{url}/fit", params=OPTIONS | {"n_components": 9}, **body).raise_for_status()
    return url


def test_every_format_returns_equal_scores(server, model_url):
    rows, url = CUSTOMERS.head(3), f"{model_url}/transform"
    features = server.http.get(model_url).json()["features"]
    expected = server.http.post(url, **make_csv_body(rows.to_csv(index=False))).json()["rows"]
    for body in (
        {"json": rows.to_dict("records")},
        {"json": rows[features].to_numpy().tolist()},
        make_parquet_body(pa.table(rows.astype({"plan": "category"}))),
    ):
        assert_allclose(server.http.post(url, **body).json()["rows"], expected)


@pytest.mark.parametrize("operation", ["transform", "reconstruct", "anomaly-score"])
def test_passthrough_columns_keep_their_types(server, model_url, operation):
    body = make_parquet_body(make_keyed_table(), PARQUET)
    response = server.http.post(f"{model_url}/{operation}", params={"passthrough": list(KEYS)}, **body)
    assert pq.read_table(io.BytesIO(response.content)).select([0, 1, 2]).equals(pa.table(KEYS))


def test_unknown_passthrough_column_is_rejected(server, model_url):
    problem = server.http.post(f"{model_url}/transform?passthrough=x", **make_parquet_body(make_keyed_table())).json()
    assert (problem["code"], problem["column"]) == ("unknown_column", "x")


def test_vector_output_has_scores_and_can_be_reconstructed(server, model_url):
    table, options = make_keyed_table(), {"output": "vector", "passthrough": list(KEYS)}
    expected = server.http.post(f"{model_url}/transform", **make_parquet_body(table)).json()["rows"]
    response = server.http.post(f"{model_url}/transform", params=options, **make_parquet_body(table, PARQUET))
    assert_allclose(pq.read_table(io.BytesIO(response.content))["embedding"].to_pylist(), expected)
    scores = server.http.post(f"{model_url}/transform", params=options, **make_parquet_body(table)).json()
    assert (scores["columns"], scores["passthrough"]["shop"]) == (["embedding"], [7, None, 2**40])
    result = server.http.post(f"{model_url}/reconstruct?input=scores", json=scores).json()
    assert [row[result["columns"].index("plan")] for row in result["rows"]] == CUSTOMERS["plan"].head(3).tolist()


def test_reconstructed_category_is_text_in_tables_and_its_value_in_npy(server, name):
    frame = CUSTOMERS[["seats", "plan"]].assign(size=np.where(CUSTOMERS["seats"] > 5, 250, 16))
    url, body = f"/v1/models/{name}", {"json": frame.to_dict("records")}
    server.http.post(f"{url}/fit?categorical=plan&categorical=size&n_components=3", **body).raise_for_status()
    table = pd.read_csv(
        io.StringIO(server.http.post(f"{url}/reconstruct", headers={"Accept": "text/csv"}, **body).text)
    )
    pd.testing.assert_frame_equal(table[["plan", "size"]], frame[["plan", "size"]])
    array = np.load(io.BytesIO(server.http.post(f"{url}/reconstruct", headers={"Accept": NPY}, **body).content))
    assert_allclose(array[:, list(table).index("size")], frame["size"])


def test_input_description_has_lines_ignored_columns_and_imputed_cells(server, model_url):
    rows = CUSTOMERS.head(2).assign(note="x")
    rows.loc[1, ["plan", "age"]] = None
    url = f"{model_url}/anomaly-score?describe_input=true&missing=impute"
    description = server.http.post(url, **make_csv_body(rows.to_csv(index=False))).json()["input"]
    assert (description["lines"], description["ignored_columns"]) == ([2, 3], ["note"])
    assert [(cells["row"], sorted(cells["columns"])) for cells in description["imputed_cells"]] == [
        (1, ["age", "plan"])
    ]


def test_explanation_of_anomalous_category_names_original_column(server, model_url):
    row = CUSTOMERS.query("plan == 'basic'").head(1).assign(plan="pro's").to_dict("records")
    top_feature = server.http.post(f"{model_url}/anomaly-score", json=row).json()["explanations"][0]["features"][0]
    assert (top_feature["name"], top_feature["observed"], top_feature["expected"]) == ("plan", "pro's", "basic")

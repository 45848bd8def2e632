"""Every format gives the same model and the same scores."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pcaserve.tables import (
    ARROW,
    ARROW_FILE,
    CSV,
    JSON,
    NDJSON,
    NPY,
    PARQUET,
    REQUEST_TYPES,
    RESPONSE_TYPES,
    SPARSE,
    TSV,
    XLSX,
)
from tests.harness import make_csv_body, make_unique_name
from tests.model.samples import add_missing_values, make_low_rank_rows


def capture_bytes(write_file):
    file = io.BytesIO()
    write_file(file)
    return file.getvalue()


def write_arrow(frame, file):
    table = pa.table(frame)
    with pa.ipc.new_stream(file, table.schema) as stream:
        stream.write(table)


WRITERS = {
    JSON: lambda frame, file: frame.to_json(file, orient="records", double_precision=15),
    NDJSON: lambda frame, file: frame.to_json(file, orient="records", double_precision=15, lines=True),
    CSV: lambda frame, file: frame.to_csv(file, index=False),
    TSV: lambda frame, file: frame.to_csv(file, index=False, sep="\t"),
    NPY: lambda frame, file: np.save(file, frame.to_numpy()),
    ARROW: write_arrow,
    ARROW_FILE: lambda frame, file: frame.to_feather(file),
    PARQUET: lambda frame, file: frame.to_parquet(file),
    XLSX: lambda frame, file: frame.to_excel(file, index=False),
}
READERS = {
    JSON: lambda file: pd.read_json(file, typ="series", precise_float=True)["rows"],
    CSV: lambda file: pd.read_csv(file).drop(columns="imputed"),
    NPY: np.load,
    ARROW: lambda file: pa.ipc.open_stream(file).read_pandas().drop(columns="imputed"),
    ARROW_FILE: lambda file: pyarrow.feather.read_feather(file).drop(columns="imputed"),
    PARQUET: lambda file: pd.read_parquet(file).drop(columns="imputed"),
}


@settings(max_examples=6)
@given(
    st.integers(5, 60),
    st.integers(4, 9),
    st.sampled_from([1, 1_000, -0.125]),
    st.sampled_from([0, 0.03]),
    st.integers(0, 99),
)
def test_all_formats_give_equal_models_and_scores(server, row_count, column_count, scale, missing_fraction, seed):
    rows = make_low_rank_rows(row_count, column_count, 2, seed=seed)
    rows = add_missing_values(rows * 4_096, missing_fraction, seed).round() / 64 * scale
    frame = pd.DataFrame(rows, columns=[f"x{column}" for column in range(column_count)])
    documents, scores = [], []
    for index, media_type in enumerate(WRITERS):
        url, response_type = f"/v1/models/{make_unique_name()}", RESPONSE_TYPES[index % len(RESPONSE_TYPES)]
        content, headers = capture_bytes(lambda file: WRITERS[media_type](frame, file)), {"Content-Type": media_type}  # noqa: B023
        document = server.http.post(f"{url}/fit?missing=impute", content=content, headers=headers).json()
        documents.append([document[key] for key in ("features", "explained_variance", "limits", "training_digest")])
        response = server.http.post(f"{url}/transform", content=content, headers=headers | {"Accept": response_type})
        scores.append(np.array(READERS[response_type](io.BytesIO(response.content))))
    assert documents == documents[:1] * len(WRITERS)
    assert_allclose(scores, scores[:1] * len(WRITERS), atol=1e-12)


def test_writers_cover_every_dense_format():
    assert {*WRITERS, SPARSE} == set(REQUEST_TYPES)


def test_pandas_index_in_csv_becomes_ids(server, name):
    frame = pd.DataFrame(make_low_rank_rows(30, 3, 1), columns=list("abc"))
    assert server.http.post(f"/v1/models/{name}/fit", **make_csv_body(frame.to_csv())).json()["features"] == list("abc")
    response = server.http.post(f"/v1/models/{name}/transform", **make_csv_body(frame[7:9].to_csv()))
    assert response.json()["ids"] == ["7", "8"]


def test_invalid_cell_is_ignored_in_an_unused_column(server, name):
    body = make_csv_body("a,b,c\n1,2,3\n2,1,#DIV/0!\n4,4,1\n3,7,2\n")
    problem = server.http.post(f"/v1/models/{name}/fit", **body).json()
    assert (problem["status"], problem["row"], problem["line"], problem["column"]) == (422, 1, 3, "c")
    assert server.http.post(f"/v1/models/{name}/fit?exclude=c", **body).json()["ignored_columns"] == ["c"]
    assert server.http.post(f"/v1/models/{name}/transform", **body).status_code == 200

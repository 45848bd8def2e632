"""Results have the type, index and ids of the input table, from the server and from a downloaded model."""

from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from scipy import sparse
from sklearn.decomposition import PCA

from pcaserve.errors import Conflict, Invalid
from pcaserve_client import scoring
from tests.client.samples import FEATURES, ReferencePCA, make_rows

METHOD_NAMES = ("transform", "reconstruct", "anomaly_score", "explain")
REFERENCE = ReferencePCA(make_rows())


@pytest.fixture(params=["remote", "downloaded"])
def make_scorer(request, client):
    if request.param == "downloaded":
        return client.download
    return lambda model: SimpleNamespace(**{method: partial(getattr(client, method), model) for method in METHOD_NAMES})


@pytest.fixture
def scorer(make_scorer, model):
    return make_scorer(model)


def test_pandas_result_keeps_index_and_ids(scorer, frame, model):
    scores = scorer.transform(frame[frame.columns[::-1]])
    assert list(scores.columns) == ["tag", "PC1", "PC2"]
    pd.testing.assert_series_equal(scores["tag"], frame["tag"])
    assert_allclose(scores[["PC1", "PC2"]], REFERENCE.transform(make_rows()), atol=1e-10)
    assert scores.attrs["pcaserve"] == {"model": model, "version": 1}


def test_multi_index_is_preserved(scorer, frame):
    times = pd.to_datetime(["2026-01-01"] * len(frame), utc=True)
    rows = frame[FEATURES].set_axis(pd.MultiIndex.from_arrays([times, frame["shift"]], names=["at", "shift"]))
    for method in (scorer.transform, scorer.reconstruct, scorer.anomaly_score):
        pd.testing.assert_index_equal(method(rows, id_column="at").index, rows.index)


def test_polars_result_keeps_id_type(scorer, frame):
    table = pl.from_pandas(frame)
    reconstruction = scorer.reconstruct(table)
    assert reconstruction.columns == ["tag", *FEATURES]
    assert reconstruction["tag"].equals(table["tag"], check_dtypes=True)
    assert_allclose(reconstruction[FEATURES].to_numpy(), REFERENCE.reconstruct(make_rows()))


@pytest.mark.parametrize(
    "convert_table",
    [np.asarray, np.asfortranarray, np.ndarray.tolist, np.float32, np.int64, lambda rows: rows.astype(">f8")[::2]],
)
def test_array_input_returns_array(scorer, convert_table):
    rows = convert_table(make_rows(9, seed=1))
    scores = scorer.transform(rows)
    assert type(scores) is np.ndarray
    assert scores.flags.writeable
    assert_allclose(scores, REFERENCE.transform(np.asarray(rows, float)), atol=1e-10)


@pytest.mark.parametrize(
    "make_table", [np.asarray, partial(pd.DataFrame, columns=FEATURES), partial(pl.DataFrame, schema=FEATURES)]
)
def test_anomaly_result_has_named_columns(scorer, make_table):
    rows = np.tile(make_rows().mean(axis=0), (3, 1))
    rows[1, 2] += 5
    result = scorer.anomaly_score(make_table(rows))
    assert type(result) is type(make_table(rows))
    assert np.asarray(result["is_anomaly"]).dtype == bool
    assert list(result["is_anomaly"]) == [False, True, False]
    assert result["top_feature"][1] == "power"
    assert_allclose(result["reconstruction_error"], REFERENCE.compute_reconstruction_error(rows), atol=1e-10)
    (explanation,) = scorer.explain(make_table(rows), explain=1)
    assert (explanation["row"], explanation["features"][0]["observed"]) == (1, rows[1, 2])


@pytest.mark.parametrize("table", [make_rows(), pd.DataFrame(make_rows()), pl.DataFrame(make_rows(), FEATURES)])
def test_empty_table_returns_empty_result(scorer, table):
    assert scorer.transform(table[:0]).shape == (0, 2)
    assert len(scorer.anomaly_score(table[:0])) == 0


@pytest.mark.parametrize("labels", [None, [400, 410, 420, 430], pd.MultiIndex.from_product([["a", "b"], [1, 2]])])
def test_reconstruction_keeps_non_string_column_labels(client, make_scorer, name, labels):
    table = pd.DataFrame(make_rows(), columns=labels)
    client.fit(name, table, n_components=4)
    pd.testing.assert_frame_equal(make_scorer(name).reconstruct(table), table)


def test_pandas_dtypes_are_read_or_ignored(scorer, frame):
    table = frame.assign(
        pressure=frame["pressure"].astype("Float64"),
        flow=frame["flow"].map(Decimal),
        power=frame["power"].astype("float64[pyarrow]"),
        heat=frame["heat"].astype("Sparse[float]"),
        mixed=[1, "a", None, object()] * 30,
        when=pd.Timestamp("2026-01-01"),
        category=frame["shift"].astype("category"),
    )
    assert_allclose(scorer.transform(table)[["PC1", "PC2"]], REFERENCE.transform(make_rows()), atol=1e-10)


def test_list_column_expands_to_features(client, make_scorer, name):
    table = pd.DataFrame({"embedding": list(make_rows())})
    assert client.fit(name, table, n_components=2)["features"][0] == "embedding_0"
    assert_allclose(make_scorer(name).transform(table), REFERENCE.transform(make_rows()), atol=1e-10)


def test_missing_values_are_rejected_or_imputed(scorer, frame):
    table = frame[FEATURES].astype("Float64")
    table.iloc[3, 1] = pd.NA
    for rows in (table, np.ma.masked_array(make_rows(), table.isna())):
        with pytest.raises(Invalid) as error_info:
            scorer.transform(rows)
        error = error_info.value
        assert (error.code, error.fields["row"], error.fields["column"]) == ("missing_value", 3, "flow")
    assert scorer.transform(table, missing="impute")["imputed"].to_numpy().nonzero()[0].tolist() == [3]


@pytest.mark.parametrize(
    ("table", "expected_code"),
    [
        (make_rows()[0], "not_a_table"),
        (pd.Series(make_rows()[0], FEATURES), "not_a_table"),
        (pa.record_batch(list(make_rows().T), FEATURES[::-1]), "not_a_table"),
        ([[1, 2, 3, 4], [1]], "not_numeric"),
        (make_rows() + 1j, "not_numeric"),
        (make_rows()[:, :3], "wrong_width"),
        (pd.DataFrame(make_rows()[:, :3], columns=FEATURES[:3]), "missing_feature"),
        (pd.DataFrame(make_rows()[:, [0, 1, 2, 3, 0]], columns=[*FEATURES, "flow"]), "duplicate_column"),
        (pd.DataFrame(make_rows(3), columns=FEATURES).assign(flow=[1, "#DIV/0!", 2]), "not_a_number"),
    ],
)
def test_invalid_table_is_rejected(scorer, table, expected_code):
    with pytest.raises(Invalid) as error_info:
        scorer.transform(table)
    assert error_info.value.code == expected_code


def test_unknown_option_is_rejected(scorer):
    with pytest.raises(Invalid, match="Did you mean missing"):
        scorer.transform(make_rows(), mising="impute")


def test_scores_are_rejected_by_another_version(client, make_scorer, model, frame):
    scores = make_scorer(model).transform(frame)
    reconstruction = make_scorer(model).reconstruct(scores, input="scores")
    assert_allclose(reconstruction[FEATURES], REFERENCE.reconstruct(make_rows()))
    client.fit(model, make_rows(seed=5), n_components=2, promote=True, force=True)
    with pytest.raises(Conflict, match=f"{model}@1"):
        make_scorer(model).reconstruct(scores, input="scores")


def test_fit_uses_index_as_ids_and_not_as_feature(client, name, frame):
    document = client.fit(name, frame, features=frame.columns[:4], tags=["a", "b"], n_components=np.int64(2))
    assert (document["features"], document["id_column"], document["tags"]) == (FEATURES, "sample", ["a", "b"])
    assert client.fit(name, frame[FEATURES].rename_axis("flow"))["features"] == FEATURES


def test_files_are_uploaded_unchanged(client, name, frame, tmp_path):
    frame[FEATURES].to_csv(tmp_path / "plant.csv.gz", sep=";", decimal=",", index=False)
    frame[FEATURES].to_parquet(tmp_path / "plant.parquet")
    client.fit(name, tmp_path / "plant.csv.gz", n_components=2)
    assert client.partial_fit(name, str(tmp_path / "plant.parquet"))["n_samples"] == 240
    response = client.score_file("transform", name, tmp_path / "plant.csv.gz")
    assert (response.model, response.version) == (name, 1)
    assert_allclose(pl.read_csv(response.content).to_numpy(), REFERENCE.transform(make_rows()), atol=1e-10)


def test_tags_given_as_mapping_keep_their_values(client, name):
    assert client.fit(name, make_rows(), tags={"team": "risk", "run": 7})["tags"] == ["team=risk", "run=7"]
    with pytest.raises(Invalid, match="not a mapping"):
        client.fit(name, make_rows(), na_values={"x0": "-999"})


@pytest.mark.parametrize(
    ("convert_table", "result_type"),
    [
        (lambda frame: pa.Table.from_pandas(frame, preserve_index=False), pa.Table),
        (lambda frame: pl.from_pandas(frame).lazy(), pl.DataFrame),
        (duckdb.from_df, pa.Table),
    ],
    ids=["pyarrow", "polars-lazy", "duckdb"],
)
def test_narwhals_frames_are_matched_by_name(scorer, frame, convert_table, result_type):
    scores = scorer.transform(convert_table(frame[frame.columns[::-1]]))
    assert type(scores) is result_type
    assert_array_equal(scores["tag"], frame["tag"], strict=True)
    assert_allclose(np.column_stack([scores["PC1"], scores["PC2"]]), REFERENCE.transform(make_rows()), atol=1e-10)


def test_reconstruction_error_is_included_on_request(scorer, frame):
    assert list(scorer.reconstruct(frame).columns) == ["tag", *FEATURES]
    errors = scorer.reconstruct(frame, include_error=True)["reconstruction_error"]
    assert_allclose(errors, REFERENCE.compute_reconstruction_error(make_rows()))


def test_row_without_values_has_nan_score(scorer):
    rows = make_rows(3)
    rows[1] = np.nan
    for table in (rows, pd.DataFrame(rows, columns=FEATURES)):
        result = scorer.anomaly_score(table, missing="impute")
        assert (np.isnan(result["score"]).tolist(), result["is_anomaly"][1]) == ([False, True, False], False)


def test_passthrough_columns_keep_their_types(scorer, frame):
    table = frame.assign(day=pd.Timestamp("2026-01-01", tz="Asia/Kolkata"), shift=frame["shift"].astype("category"))
    keys = ["day", "shift"]
    for method in (scorer.transform, scorer.reconstruct, scorer.anomaly_score):
        pd.testing.assert_frame_equal(method(table, passthrough=keys).iloc[:, :3], table[["tag", *keys]])
    polars_table = pl.from_pandas(table)
    assert scorer.transform(polars_table, passthrough=keys)[:, :3].equals(polars_table[["tag", *keys]])
    reconstruction = scorer.reconstruct(frame[FEATURES], passthrough="flow")
    assert_array_equal(reconstruction["flow_"], frame["flow"])
    assert_allclose(reconstruction[FEATURES], REFERENCE.reconstruct(make_rows()))


@pytest.mark.parametrize("convert_table", [pd.DataFrame, pl.from_pandas, pa.table])
def test_vector_output_is_one_list_column(scorer, frame, convert_table):
    embeddings = scorer.transform(convert_table(frame), output="vector")["embedding"].to_numpy()
    assert_allclose(np.stack(embeddings), REFERENCE.transform(make_rows()), atol=1e-10)


def test_reconstructed_category_is_not_replaced_by_input(client, make_scorer, name, frame):
    table = frame[FEATURES].assign(level=np.where(frame["flow"] > 50, 2, 1))[["level", *FEATURES]]
    client.fit(name, table, categorical="level", n_components=2)
    reconstruction = make_scorer(name).reconstruct(table.assign(level=7))
    assert (list(reconstruction), set(reconstruction["level"])) == (list(table), {"1", "2"})


@pytest.mark.parametrize("sparse_class", [sparse.csr_array, sparse.coo_matrix])
def test_sparse_matrix_matches_dense_array(client, make_scorer, name, sparse_class, monkeypatch):
    monkeypatch.setattr(scoring, "MAX_BATCH_BYTES", 4_000)
    matrix = sparse_class(sparse.random_array((200, 30), density=0.2, rng=0))
    variances = client.fit(name, matrix, n_components=3, scale=False)["explained_variance"]
    assert_allclose(variances, PCA(3).fit(matrix.toarray()).explained_variance_, rtol=1e-4)
    scorer = make_scorer(name)
    assert_allclose(scorer.transform(matrix), scorer.transform(matrix.toarray()), atol=1e-10)
    assert_allclose(scorer.anomaly_score(matrix)["score"], scorer.anomaly_score(matrix.toarray())["score"])


@pytest.mark.parametrize("convert_table", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("method", ["transform", "reconstruct", "anomaly_score"])
def test_downloaded_model_returns_same_types_and_nulls_as_server(client, model, frame, convert_table, method):
    rows = frame[FEATURES[::-1]][:4].reset_index(drop=True)
    rows.iloc[1], rows.iloc[2, 0] = np.nan, 900
    for table in map(convert_table, (rows, rows[:1], rows.astype(np.float32))):
        actual = getattr(client.download(model), method)(table, missing="impute")
        expected = getattr(client, method)(model, table, missing="impute")
        assert (type(actual), pa.table(actual).schema) == (type(expected), pa.table(expected).schema)
        assert_frame_equal(pl.DataFrame(actual), pl.DataFrame(expected))


def test_explanations_are_found_when_ids_and_columns_contain_their_key(client, model, frame):
    table = frame[:2].assign(tag=['"explanations":[]', "explanations"], explanations=1, power=[7, 900])
    assert client.explain(model, table, passthrough="explanations", explain=1)[-1]["features"][0]["name"] == "power"


def test_result_of_several_batches_is_writable_and_ordered(client, model, monkeypatch):
    monkeypatch.setattr(scoring, "MAX_BATCH_BYTES", 1_000)
    rows = make_rows()
    rows[[5, 100], [1, 2]] += 50
    top_features = client.anomaly_score(model, rows, alpha=1e-6)["top_feature"]
    assert {row: name for row, name in enumerate(top_features) if name} == {5: "flow", 100: "power"}
    scores = client.transform(model, pd.DataFrame(rows, columns=FEATURES))
    assert_allclose(scores, REFERENCE.transform(rows), atol=1e-10)
    scores.iloc[0, 0] = 0

"""`to_sklearn` and `import_sklearn` preserve the scores."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA, IncrementalPCA, KernelPCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from pcaserve.errors import Invalid
from tests.client.samples import FEATURES, make_rows

WINE = load_wine(as_frame=True).data


def test_pipeline_matches_server_and_pickles_without_pcaserve(client, case):
    pickle_bytes = pickle.dumps(client.download(case.model).to_sklearn())
    assert b"pcaserve" not in pickle_bytes
    assert_allclose(pickle.loads(pickle_bytes).transform(case.rows), case.scores, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("label", ["whitened", "sparse"])
def test_inverse_transform_matches_server(client, fitted_cases, label):
    case = fitted_cases[label]
    reconstruction = client.download(case.model).to_sklearn().inverse_transform(case.scores)
    assert_allclose(reconstruction, case.reconstruction, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    ("estimator", "table"),
    [
        (make_pipeline(StandardScaler(), PCA(3)), WINE),
        (make_pipeline(StandardScaler(with_mean=False), PCA(whiten=True)), WINE.to_numpy()),
        (make_pipeline(StandardScaler(with_std=False), "passthrough", IncrementalPCA(4, batch_size=30)), WINE),
        (PCA(5, whiten=True, svd_solver="randomized", random_state=0), load_digits().data[:40]),
        (make_pipeline(StandardScaler(), PCA()), load_digits().data[:300]),
    ],
    ids=["scaled", "whitened-full-rank", "incremental", "wide", "more-components-than-rank"],
)
def test_import_export_and_to_sklearn_preserve_scores(client, name, estimator, table):
    expected_scores = estimator.fit(table).transform(table)
    document = client.import_sklearn(name, estimator, table, tags={"source": "sklearn"})
    client.import_version(name, client.export_version(name))
    pipeline = client.download(f"{name}@2").to_sklearn()
    for scores in (client.transform(name, table), pipeline.transform(table)):
        assert_allclose(scores, expected_scores, rtol=1e-9, atol=1e-9)
    assert_allclose(client.reconstruct(name, table), estimator.inverse_transform(expected_scores), atol=1e-9)
    pca = estimator[-1] if hasattr(estimator, "steps") else estimator
    assert_allclose(document["explained_variance_ratio"], pca.explained_variance_ratio_, rtol=1e-3, atol=1e-12)
    assert document["tags"] == ["source=sklearn"]


def test_columns_are_matched_by_name_and_keep_previous_order(client, name):
    pipeline = make_pipeline(StandardScaler(), PCA(2)).fit(WINE)
    reversed_table = WINE[WINE.columns[::-1]]
    client.fit(name, reversed_table)
    document = client.import_sklearn(name, pipeline, reversed_table.assign(note="text"), promote=True)
    assert document["features"] == list(reversed_table)
    assert_allclose(client.transform(name, reversed_table.to_numpy()), pipeline.transform(WINE), atol=1e-9)
    assert client.partial_fit(name, WINE)["n_samples"] == 2 * len(WINE)


@pytest.mark.parametrize("statistic", ["distance", "reconstruction_error", "t2"])
@pytest.mark.parametrize("shift", [0, 2], ids=["training-rows", "shifted-rows"])
def test_limits_are_calibrated_on_given_rows(client, name, statistic, shift):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(11_000, 5)) @ rng.normal(size=(5, 30)) + rng.normal(size=(11_000, 30))
    pipeline = make_pipeline(StandardScaler(), PCA(5)).fit(rows[:1_000])
    rows[:, :10] += shift
    client.import_sklearn(name, pipeline, rows[:1_000], alpha=0.02)
    result = client.anomaly_score(name, rows[1_000:], statistic=statistic, monitor=False)
    assert 0.005 < result["is_anomaly"].mean() < 0.035


@pytest.mark.parametrize(
    ("estimator", "table", "message"),
    [
        (PCA(), WINE, "not fitted"),
        (KernelPCA(2).fit(WINE), WINE, "not KernelPCA"),
        (make_pipeline(MinMaxScaler(), PCA(2)).fit(WINE), WINE, "not MinMaxScaler, PCA"),
        (PCA(2).fit(WINE), WINE.drop(columns="ash"), "'ash'"),
        (PCA(2).fit(WINE.to_numpy()), make_rows(), "shape"),
        (PCA(2).fit(make_rows()), pd.DataFrame(make_rows(), columns=FEATURES).assign(flow="high"), "numbers"),
    ],
)
def test_unsupported_estimator_or_table_is_rejected(client, name, estimator, table, message):
    with pytest.raises(Invalid, match=message):
        client.import_sklearn(name, estimator, table)


@pytest.mark.parametrize(
    "changes",
    [
        {"components": np.ones((2, 4))},
        {"scale": np.zeros(4)},
        {"mean": np.full(4, np.nan)},
        {"mean": np.array([None] * 4)},
        {"explained_variance": np.ones(3)},
        {"features": np.array(["a", "a", "b", "c"])},
        {"unknown": np.ones(1)},
        {"save": np.savez_compressed},
        {"save": lambda file, **_: file.write(b"text")},
    ],
)
def test_malformed_parameter_file_is_rejected_and_not_stored(client, name, changes):
    arrays = {"mean": np.zeros(4), "scale": np.ones(4), "components": np.eye(2, 4), "explained_variance": np.ones(2)}
    arrays, file = arrays | changes, io.BytesIO()
    arrays.pop("save", np.savez)(file, rows=make_rows(), **arrays)
    with pytest.raises(Invalid) as error_info:
        client.import_parameters(name, file.getvalue())
    assert (error_info.value.code, client.models(name)) == ("bad_parameters", [])
